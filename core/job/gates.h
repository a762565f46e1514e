/* Quality gates: the limits that a job puts on its own diagnostics. */
#pragma once

#include "core/job/planner.h"
#include "core/job/worker.h"

/* Refuses a gate whose measure the planned evaluation will not give. */
bool qd_plan_gates(const qd_planner *p);
/* Adds the part "gates" to the diagnostics, and fails with QD_GATE_MISSED if any is missed. */
bool qd_check_gates(qd_worker *w);
