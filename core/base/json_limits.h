/* Limits on the JSON in a checkpoint, which are checked before it is parsed. Bytes alone say little
 * about memory: jansson takes over 200 bytes for the three of "{},". */
#pragma once

#include "core/base/error.h"
#include "core/base/view.h"

/* Numbers of values. A list is of tokens or tensors. */
enum { QD_JSON_SETTINGS = 1000 * 1000, QD_JSON_LIST = 8 * 1000 * 1000 };

/* How many values the text holds, with an empty array or object counted twice. */
size_t qd_json_count(qd_view text);
/* As qd_json_load, for a file of up to `limit` values. */
json_t *qd_json_load_within(const char *path, size_t flags, size_t limit, qd_error *err);
