/* DiffusionGemma's canvas: the last block of a sequence, which starts as random tokens.
 *
 * Each of its positions also has a signal, which is the mean embedding under the distribution that
 * the step before predicted there, and is zero at first. That self-conditioning enters through an
 * MLP, ahead of the first layer. */
#pragma once

#include "core/model/builder.h"
#include "core/model/model.h"
#include "kernels/math/random.h"

enum { QD_CANVAS_STEPS = 48 }; /* the most for one canvas, unless a job says otherwise */

void qd_add_conditioning(qd_builder *b);

/* Changes the canvas's rows of x, which holds embeddings. `signals` is real, or absent for zeros.
 */
void qd_condition(const qd_batch *batch, const qd_weights *weights, qd_mat x, qd_mat signals);

/* What a position holds while it is unknown: the mask, or else a token drawn by `key`. */
static inline int32_t qd_unknown_token(const qd_arch *arch, uint64_t key) {
    return qd_refines_canvas(arch) ? (int32_t)((key >> 32) * (uint64_t)arch->vocabulary >> 32)
                                   : arch->mask_token;
}

/* One step on one canvas. */
typedef struct {
    qd_mat hidden;      /* what the head reads */
    int32_t age, steps; /* which give the temperature */
    /* Optional, on the host: a draw for each row, which gets its top token in `choices`, and then a
     * sampled one in their second half. */
    const qd_draw *draws;
    qd_choice *choices;
} qd_refining;

/* Writes the next step's signals. */
void qd_refine(qd_mat signals, qd_model *model, qd_refining step);
