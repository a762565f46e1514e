/* The `evaluate` job, which is also the last stage of `quantize`. */
#pragma once

#include "core/quant/recipe.h"
#include "core/worker/evaluation.h"

bool qd_run_evaluate(qd_worker *w);
/* Measures the artifact, and publishes the diagnostics. A `quantize` job's artifact is announced on
 * the way, unless it has gates. */
bool qd_evaluation_run(qd_evaluation *e, const qd_weights *teacher, const char *artifact_folder);
/* Its work, on an artifact that is open and was made by `recipe`. Judges no gates. */
bool qd_evaluation_measure(qd_evaluation *e, const qd_weights *teacher, const qd_weights *quantized,
                           const qd_recipe *recipe);
