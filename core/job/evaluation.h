/* An evaluation, and what its parts share. */
#pragma once

#include "core/eval/trajectories.h"
#include "core/job/worker.h"

typedef struct {
    qd_worker *w;
    const qd_arch *arch;
    qd_sequences prompts, samples;
    qd_prompts rows; /* the prompts, with their answers */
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

/* Measures the artifact, and publishes the diagnostics. */
bool qd_evaluation_run(qd_evaluation *e, const qd_weights *teacher, const char *artifact_folder);

/* The journal of that name, for just this text and these settings. The caller frees it. */
char *qd_evaluation_journal(const qd_evaluation *e, const char *name);
/* Both add to `parts`. The first needs the teacher's trace of a diffusion model. */
void qd_evaluate_own_text(qd_evaluation *e);
/* Adds the text of the ids in the trajectories and the flips, for a viewer. */
void qd_evaluation_spell(qd_evaluation *e);
