/* A corpus file's content: unpacked, and in UTF-8 if it is text. */
#pragma once

#include "core/base/view.h"
#include "core/text/formats/spool.h"

typedef struct {
    qd_mapping content;
    FILE *copy;     /* holds the content where the file itself does not */
    char *path;     /* opens the content */
    uint64_t limit; /* how many bytes the file may expand to */
    size_t enough;
    bool cut; /* the content is only the file's start, and may end within a row */
} qd_corpus_file;

#define QD_WHOLE SIZE_MAX

/* Unpacks or converts about `enough` bytes at most, or QD_WHOLE. Close it whether or not this
 * succeeds. */
bool qd_corpus_file_open(qd_corpus_file *source, const char *path, size_t enough, qd_error *err);
void qd_corpus_file_close(qd_corpus_file *source);

qd_view qd_corpus_file_view(const qd_corpus_file *source);
/* Refuses a size that is over the source's limit. */
bool qd_corpus_file_check_expansion(const qd_corpus_file *source, uint64_t size, qd_error *err);
