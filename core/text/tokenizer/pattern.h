/* The regular expressions of tokenizer.json. They are written for Oniguruma and run on PCRE2, so
 * syntax that the two read differently is translated or refused. */
#pragma once

#include "core/base/error.h"
#include "core/base/view.h"

typedef struct qd_pattern qd_pattern;

qd_pattern *qd_pattern_new(qd_view source, bool literal, qd_error *err);
void qd_pattern_free(qd_pattern *pattern);

/* Finds the first match at or after `from` in valid UTF-8. With none, both ends are text.size. */
bool qd_pattern_find(qd_pattern *pattern, qd_view text, size_t from, size_t *start, size_t *end,
                     qd_error *err);
