/* What a `quantize` job calibrates on: text, or the states of decoding, and how much each token
 * counts. */
#pragma once

#include "core/worker/quantizing.h"

/* Fills `samples` and `token_weights`, probing if that is needed. Plain rounding gets neither. */
bool qd_quantize_collect_samples(qd_quantizing *q);
