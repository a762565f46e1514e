/* The parts of an evaluation that need the tokenizer: accuracy, and text for people to read. */
#pragma once

#include "core/worker/evaluation.h"

/* Both add to `parts`. The first needs the teacher's trace of a diffusion model. */
void qd_evaluate_own_text(qd_evaluation *e);
/* Adds the text of the ids in the trajectories and the flips, for a viewer. */
void qd_evaluation_add_token_text(qd_evaluation *e);
