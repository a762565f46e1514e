/* Holds a running job to its gates. */
#pragma once

#include "core/worker/worker.h"

/* What an evaluation will rest on, and what the request asked for. */
typedef struct {
    int64_t tokens, asked_tokens; /* to score */
    int64_t prompts, asked_prompts;
    int64_t answers;
    int64_t domain_tokens; /* to score, of each kind */
    bool builtin_only;
} qd_evidence;

/* Refuses a gate that would be judged on too little. */
bool qd_judge_check_evidence(const qd_worker *w, qd_evidence evidence);

/* Puts the evaluation's verdicts into the result and the diagnostics. */
bool qd_judge(qd_worker *w);
/* The result's, which are put there unjudged if it has none. Borrowed; NULL without gates. */
json_t *qd_judge_verdicts(qd_worker *w);
/* Fails with QD_GATE_MISSED on a miss, or warns of it where the job is to publish all the same. */
bool qd_judge_conclude(qd_worker *w);
