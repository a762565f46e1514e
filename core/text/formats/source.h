/* A corpus file's content: unpacked, and in UTF-8 if it is text. */
#pragma once

#include "core/text/formats/spool.h"
#include "core/text/view.h"

typedef struct {
    qd_mapping content;
    FILE *copy;     /* holds the content where the file itself does not */
    char *path;     /* opens the content */
    uint64_t limit; /* how many bytes the file may expand to */
    size_t enough;
    bool cut; /* the content is only the file's start, and may end within a row */
} qd_source;

#define QD_WHOLE SIZE_MAX

/* Unpacks or converts about `enough` bytes at most, or QD_WHOLE. Close it whether or not this
 * succeeds. */
bool qd_source_open(qd_source *source, const char *path, size_t enough, qd_error *err);
void qd_source_close(qd_source *source);

qd_view qd_source_view(const qd_source *source);
/* Refuses a size that is over the source's limit. */
bool qd_source_check_expansion(const qd_source *source, uint64_t size, qd_error *err);
