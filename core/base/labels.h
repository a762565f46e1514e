/* Labels: a JSON object of short texts, which users put on jobs and objects to find them again. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

enum { QD_MAX_LABELS = 16, QD_MAX_LABEL_KEY = 64, QD_MAX_LABEL_VALUE = 512 };

#define QD_LABELS_RULE                                                                             \
    "at most 16 labels, with keys of 1 to 64 letters, digits, '.', '_', '/' or '-', and values "   \
    "of at most 512 characters with no comma"

bool qd_labels_valid(const json_t *labels);
/* Reads "key=value,key=value". A filter may also have bare keys, which become null. */
json_t *qd_labels_parse(const char *text, bool is_filter, qd_error *err);
json_t *qd_labels_schema(void);
