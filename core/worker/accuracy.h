/* How many rows each model answers rightly, by choosing or by writing. */
#pragma once

#include "core/worker/evaluation.h"

/* Adds the parts "accuracy" and "tasks", where they apply. A diffusion model's written answers to
 * the evaluation's own prompts are taken from its traces. */
bool qd_evaluate_accuracy(qd_evaluation *e);
