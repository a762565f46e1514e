/* Plans the text that a job probes and calibrates on. */
#pragma once

#include "core/plan/planner.h"

bool qd_plan_probing(qd_planner *p);
bool qd_plan_calibration(qd_planner *p);
