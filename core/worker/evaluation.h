/* An evaluation, and the text that it is made on. */
#pragma once

#include "core/eval/domains.h"
#include "core/eval/trajectories.h"
#include "core/text/samples.h"
#include "core/worker/worker.h"

typedef struct {
    qd_worker *w;
    const qd_arch *arch;
    qd_sequences prompts, samples;
    qd_prompts rows;                 /* the prompts, with their answers */
    qd_prompts tasks[QD_MOST_TASKS]; /* the rows of each of evaluation.tasks */
    qd_domains domains;
    bool builtin_only; /* the samples are then those of the domains, and the prompts built in */
    qd_model *models[QD_SIDES];
    qd_trace traces[QD_SIDES]; /* a diffusion model's */
    json_t *parts;
} qd_evaluation;

/* Reads the text, and fails if that is too little for the job or its gates. Start with just `w` and
 * `arch`. It stays empty if the job is not evaluated. */
bool qd_evaluation_read(qd_evaluation *e);
/* A corpus of its own may repeat the text that is calibrated on, which is `seen`. Warns of that, or
 * fails where a gate would mostly be judged on such text. */
bool qd_evaluation_check_unseen(const qd_evaluation *e, const qd_sequences *seen);
bool qd_evaluation_is_empty(const qd_evaluation *e);
/* How many of its prompts have an answer. */
int32_t qd_evaluation_answers(const qd_evaluation *e);
void qd_evaluation_free(qd_evaluation *e);
