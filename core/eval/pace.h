/* How fast a model that decodes in blocks gets through its text. One that is less sure commits
 * fewer tokens at a step, and so is slower. */
#pragma once

#include "core/model/trace.h"

/* Returns the diagnostics' "tokens_per_step". */
json_t *qd_tokens_per_step(const qd_trace *teacher, const qd_trace *quantized);
