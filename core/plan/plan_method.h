/* Turns a job's method into the options of its recipe. */
#pragma once

#include "core/plan/planner.h"

/* Resolves the method, its recipe, the scheme and the format. */
bool qd_plan_method(qd_planner *p);
