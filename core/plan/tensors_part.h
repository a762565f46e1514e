/* The diagnostics' part "tensors": what each module is stored as, and what that costs. */
#pragma once

#include "core/plan/job_options.h"

/* `arch` is the written model's, and `type` the checkpoint's. The shares of the error come from
 * `prices` (core/quant/prices.h), or else from the diagnostics' `layers`. Either may be NULL. */
json_t *qd_tensors_part(const qd_job_options *options, const qd_arch *arch,
                        const qd_assignment *assignment, qd_type type, const json_t *prices,
                        const json_t *layers);
