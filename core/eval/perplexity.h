/* How well a teacher and its students predict the same text. */
#pragma once

#include "core/base/progress.h"
#include "core/model/model.h"

enum { QD_MOST_STUDENTS = 2 };

/* They are scored together, so that the teacher runs once. */
typedef struct {
    qd_model *teacher, *students[QD_MOST_STUDENTS];
    int32_t count; /* of students */
} qd_scored_models;

/* Returns a list with the diagnostics' "perplexity" for each student. A causal model is scored on
 * every token but each sample's first. A diffusion model gets the Monte Carlo bound, from `draws`
 * maskings of each sample, which depend on nothing but their number. */
json_t *qd_perplexity(qd_scored_models models, const qd_sequences *samples, int32_t draws,
                      const char *journal, qd_progress progress);
