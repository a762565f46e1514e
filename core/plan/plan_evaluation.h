/* Sizes an evaluation, and fits it to the model and the corpus. */
#pragma once

#include "core/plan/planner.h"

/* `corpus` is the option that names the held-out text. If that is absent, there is only the
 * built-in text. */
bool qd_plan_evaluation(qd_planner *p, const char *const *corpus);

/* The fewest samples that an evaluation has by default, where the corpus has them. */
enum { QD_FEWEST_DEFAULT_SAMPLES = 8 };
/* The window that leaves room for an answer. A default one may be shorter. */
int32_t qd_full_window(const qd_arch *arch);
/* How many tokens the layers' errors are measured on. */
int32_t qd_layer_error_tokens(qd_effort effort, const qd_arch *arch);
