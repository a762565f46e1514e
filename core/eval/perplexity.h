/* How well two models predict the same text. */
#pragma once

#include "core/base/progress.h"
#include "core/model/model.h"

/* Returns the diagnostics' "perplexity". A causal model is scored on every token but each sample's
 * first. A diffusion model gets the Monte Carlo bound, from `draws` maskings of each sample, which
 * depend on nothing but their number. */
json_t *qd_perplexity(qd_model *teacher, qd_model *quantized, const qd_sequences *samples,
                      int32_t draws, const char *journal, qd_progress progress);
