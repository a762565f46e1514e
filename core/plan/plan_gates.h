/* Checks a job's gates against its planned evaluation. */
#pragma once

#include "core/plan/planner.h"

/* Refuses a gate whose measure the planned evaluation will not give. */
bool qd_plan_gates(const qd_planner *p);
