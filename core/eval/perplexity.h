/* How well two causal models predict the same text. */
#pragma once

#include "core/base/progress.h"
#include "core/model/model.h"

/* {"teacher", "quantized", "kl"}, over every token but each sample's first. */
json_t *qd_perplexity(qd_model *teacher, qd_model *quantized, const qd_sequences *samples,
                      qd_progress progress);
