/* What the parts of an evaluation share. */
#pragma once

#include "core/eval/trajectories.h"
#include "core/job/worker.h"

typedef struct {
    qd_worker *w;
    const qd_arch *arch;
    qd_model *models[QD_SIDES];
    qd_sequences prompts, samples;
    qd_prompts rows;           /* the prompts, with their answers */
    qd_trace traces[QD_SIDES]; /* a diffusion model's */
    json_t *parts;
} qd_evaluation;

/* Both add to `parts`. The first needs the teacher's trace of a diffusion model. */
void qd_evaluate_own_text(qd_evaluation *e);
/* Adds the text of the ids in the trajectories and the flips, for a viewer. */
void qd_evaluation_spell(qd_evaluation *e);
