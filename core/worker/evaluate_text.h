/* The parts of an evaluation that show what a diffusion model writes. */
#pragma once

#include "core/worker/evaluation.h"

/* Both add to `parts`. The first decodes with the quantized model, and needs the teacher's trace.
 */
void qd_evaluate_own_text(qd_evaluation *e);
/* Adds the text of the ids in the trajectories and the flips, for a viewer. */
void qd_evaluation_add_token_text(qd_evaluation *e);
