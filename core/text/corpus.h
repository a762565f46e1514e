/* Reads a corpus file as rows. */
#pragma once

#include "core/text/row.h"

typedef struct qd_corpus qd_corpus;

/* Checks every row in constant memory, and returns {"format", "rows"}, with "field" if one is
 * given. `format` is NULL to tell it from the content, and `field` for the usual names. A
 * bad row is named by its line. */
json_t *qd_corpus_describe(const char *path, const char *format, const char *field, qd_error *err);

/* `format` and `field` are those that qd_corpus_describe gave. */
qd_corpus *qd_corpus_open(const char *path, const char *format, const char *field, qd_error *err);
/* The same, but of a corpus that takes over a second or so to open, only the first rows. */
qd_corpus *qd_corpus_preview(const char *path, const char *format, const char *field,
                             qd_error *err);
/* False for a preview that left rows out. */
bool qd_corpus_is_whole(const qd_corpus *corpus);
void qd_corpus_free(qd_corpus *corpus);

/* Whether rows are lines of one running text, and not documents of their own. */
bool qd_corpus_is_text(const qd_corpus *corpus);
/* Blank lines aside, but with the rows whose text is empty. */
int32_t qd_corpus_size(const qd_corpus *corpus);
bool qd_corpus_read(qd_corpus *corpus, int32_t index, qd_corpus_row *row, qd_error *err);
/* Puts the row's line in front of the error's message. Gives false. */
bool qd_corpus_blame(const qd_corpus *corpus, int32_t index, qd_error *err);
