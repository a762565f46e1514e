/* Quality gates: the limits that a job puts on its own diagnostics.
 *
 * A verdict is {"gate", "limit", "value", "count", "passed"}. The last three are null if the
 * evaluation failed. */
#pragma once

#include "core/job/planner.h"
#include "core/job/worker.h"

bool qd_has_gates(const json_t *options);
/* Refuses a gate whose measure the planned evaluation will not give. */
bool qd_plan_gates(const qd_planner *p);

/* What an evaluation will rest on, and what the request asked for. */
typedef struct {
    int64_t tokens, asked_tokens; /* to score */
    int64_t prompts, asked_prompts;
    int64_t answers;
} qd_evidence;

/* Refuses a gate that would be judged on too little. */
bool qd_gates_check_evidence(const qd_worker *w, qd_evidence evidence);

/* Puts the evaluation's verdicts into the result and the diagnostics. */
bool qd_gates_judge(qd_worker *w);
/* The result's, which are put there unjudged if it has none. Borrowed; NULL without gates. */
json_t *qd_gates_verdicts(qd_worker *w);
/* Whether a gate was measured and missed. */
bool qd_gates_missed(const json_t *verdicts);
/* Fails with QD_GATE_MISSED on a miss, or warns of it where the job is to publish all the same. */
bool qd_gates_conclude(qd_worker *w);
