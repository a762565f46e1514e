/* What is measured alike for an artifact and for its reference, plain rounding on the same grid.
 *
 * The two are scored beside one run of the teacher. The reference is not run at all if another job
 * has left its figures in the cache, or if the artifact is itself plain rounding. */
#pragma once

#include "core/quant/recipe.h"
#include "core/worker/evaluation.h"

typedef struct qd_students qd_students;

/* Whether the reference may need a model of its own. `recipe` is the artifact's. */
bool qd_runs_reference(const qd_job_options *options, const qd_recipe *recipe);

/* Borrows an evaluation whose models are open. `budget` is for the reference's weights. NULL on
 * failure. */
qd_students *qd_students_new(qd_evaluation *e, const qd_recipe *recipe, int64_t budget);
void qd_students_free(qd_students *self);

/* Returns the diagnostics' "domains". Call it first, if the evaluation has any. */
json_t *qd_students_domains(qd_students *self);
/* These add to the evaluation's parts. Flips need the teacher's trace, and the reference is last.
 */
void qd_students_add_perplexity(qd_students *self);
void qd_students_add_flips(qd_students *self);
bool qd_students_add_reference(qd_students *self);
