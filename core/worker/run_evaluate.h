/* The `evaluate` job, which is also the last stage of `quantize`. */
#pragma once

#include "core/worker/evaluation.h"

bool qd_run_evaluate(qd_worker *w);
/* Measures the artifact, and publishes the diagnostics. */
bool qd_evaluation_run(qd_evaluation *e, const qd_weights *teacher, const char *artifact_folder);
