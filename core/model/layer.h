/* A pre-norm transformer layer, forward and backward:
 *
 *   x += out(attention(rope(qkv(norm(x)))));   x += down(swiglu(gate_up(norm(x))))
 *
 * The state x is fp32, one row per token, and is changed in place. */
#pragma once

#include "core/model/batch.h"
#include "core/model/block.h"
#include "core/model/linear.h"

/* What a layer computed on the way, in scratch. */
typedef struct {
    qd_linear_input inputs[QD_SITES];
    qd_attention attention;
    qd_mat gate_up;
    qd_mat log_sums, start, middle; /* QD_FOR_GRADIENTS only; the state before each half */
} qd_tape;

typedef enum { QD_FOR_OUTPUT, QD_FOR_GRADIENTS } qd_purpose;

/* With `tapes`, one per layer, the scratch that they point into stays taken. */
void qd_block_forward(const qd_block *block, const qd_batch *batch, qd_mat state, qd_tape *tapes,
                      qd_purpose purpose);

/* Fills each linear's `grad`, given the gradient of the block's output. Spoils that gradient
 * and the tapes. */
void qd_block_backward(const qd_block *block, const qd_batch *batch, qd_mat d_state,
                       const qd_tape *tapes);
