/* Plans how an artifact is measured. */
#pragma once

#include "core/plan/planner.h"

/* `corpus` is the option that names the text. */
bool qd_plan_evaluation(qd_planner *p, const char *const *corpus);
