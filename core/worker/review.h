/* What a quantize job says of its inputs, both when it is submitted and when it runs. */
#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/worker/worker.h"

/* Fails if the job's format cannot hold the checkpoint, and warns of what the artifact will lack.
 */
bool qd_review_source(qd_worker *w, const qd_checkpoint *source);
/* Warns of calibration tokens that are too few for the recipe. */
void qd_review_tokens(qd_worker *w, const qd_recipe *recipe, const qd_arch *arch, int64_t tokens);
