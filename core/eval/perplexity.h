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

typedef struct {
    const qd_sequences *samples;
    int32_t lead;  /* tokens at each one's start that are not predicted: 1, or more if causal */
    int32_t draws; /* maskings of each, for a diffusion model */
} qd_scored_text;

/* How many tokens are predicted. Every sample has at least one. */
int64_t qd_scored_tokens(const qd_sequences *samples, int32_t lead);

/* Returns a list with the diagnostics' "perplexity" for each student. A diffusion model gets the
 * Monte Carlo bound, from maskings that depend on nothing but their number. */
json_t *qd_perplexity(qd_scored_models models, qd_scored_text text, const char *journal,
                      qd_progress progress);
