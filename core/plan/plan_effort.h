/* Sets the default sizes of calibration from `effort`. */
#pragma once

#include "core/plan/methods.h"
#include "core/plan/planner.h"

/* After the method's own defaults, which are those of the effort `balanced`. */
void qd_plan_effort(qd_planner *p, const qd_method *method, qd_coarseness asked);
