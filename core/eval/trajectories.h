/* Sets two models' own decodings of the same prompts side by side. */
#pragma once

#include "core/model/trace.h"

enum { QD_TEACHER, QD_QUANTIZED, QD_SIDES };

/* Returns the diagnostics stability_lag, post_commit, mse_prob and trajectories. The last two cover
 * the first `shown` prompts, which both models run again. */
json_t *qd_compare_trajectories(const qd_trace traces[QD_SIDES], qd_model *const models[QD_SIDES],
                                int32_t shown, const char *journal, qd_progress progress);
