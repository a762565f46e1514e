/* Chooses a format that can hold a job's result, and the grid within it. */
#pragma once

#include "core/plan/planner.h"

/* Resolves the format, and the grid options whose defaults depend on it. */
bool qd_plan_format(qd_planner *p);
