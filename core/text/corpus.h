/* Reads a corpus file as rows. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

typedef struct qd_corpus qd_corpus;

/* Checks every row in constant memory, and returns {"format", "rows"}. `format` is NULL to tell
 * it from the content. A bad row is named by its line. */
json_t *qd_corpus_describe(const char *path, const char *format, qd_error *err);

/* `format` is the one that qd_corpus_describe gave. */
qd_corpus *qd_corpus_open(const char *path, const char *format, qd_error *err);
void qd_corpus_free(qd_corpus *corpus);
