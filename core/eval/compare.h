/* Paired differences between evaluations. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* Whether two jobs' diagnostics were measured against the same teacher on the same text. */
bool qd_comparable(const json_t *first, const json_t *second);

/* For each measure that both have, {"baseline", "value", "difference", "interval", "within_noise"}.
 * The difference is value - baseline, and the interval is its bootstrap over prompts or samples. */
json_t *qd_paired_differences(const json_t *baseline, const json_t *other);
