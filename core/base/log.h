/* The log: one JSON object per line, on standard error. Safe from any thread. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

void qd_log(const char *format, ...) QD_PRINTF(1, 2);
/* The same, with more members. Steals them. */
void qd_log_with(json_t *members, const char *format, ...) QD_PRINTF(2, 3);

/* Puts a member on each of this thread's lines, until the next call. Borrows both; NULL ends it. */
void qd_log_context(const char *key, const char *value);

/* The present, as RFC 3339 has it. */
json_t *qd_timestamp(void);
