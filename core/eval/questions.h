/* The predictions that the likelihood of some tokens is made of.
 *
 * A causal model predicts each from those before it. A diffusion model gets LLaDA's Monte Carlo
 * bound (arXiv:2502.09992): each draw masks k of the n tokens, with k spread evenly over 1 .. n.
 * If it decodes in blocks, each block's masks are predicted behind clean earlier blocks. */
#pragma once

#include "core/model/predict.h"

typedef struct {
    int32_t row, target;
    int32_t owner; /* whose mean it counts toward */
    double share;  /* of that mean */
} qd_question;

/* Start it as {arch}. */
typedef struct {
    const qd_arch *arch;
    qd_sequences inputs;
    qd_sequences clean; /* the same without masks, where the model decodes in blocks */
    qd_question *items;
    int32_t count;
    size_t capacity;
} qd_questions;

typedef struct {
    const int32_t *tokens;
    int32_t length, first; /* the tokens from `first` on are scored; it is at least 1 */
    int32_t owner;
    int32_t draws; /* these two are for a diffusion model */
    uint64_t key;
} qd_continuation;

/* Adds questions whose shares sum to 1. */
void qd_questions_add(qd_questions *q, qd_continuation text);
/* Asks the last question again, of another token. */
void qd_questions_repeat(qd_questions *q, int32_t target, int32_t owner);
void qd_questions_free(qd_questions *q);

/* Writes `choices`, [count, questions], and `distances`, as qd_predict_beside does. */
void qd_questions_answer(qd_choice *choices, qd_distance *distances, const qd_questions *q,
                         qd_model *const *models, int32_t count);
