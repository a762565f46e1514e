/* A pre-norm transformer layer, forward and backward:
 *
 *   x += out(attention(rope(qkv(norm(x)))))
 *   h = norm(x);   x += down(swiglu(gate_up(h))) + the routed experts' own, weighted
 *
 * The state is fp32, one row per token, and is changed in place. It is x, followed by the last h
 * where routers read that. */
#pragma once

#include "core/model/batch.h"
#include "core/model/linear.h"
#include "core/model/routing.h"

static inline int64_t qd_state_width(const qd_arch *arch) {
    return (int64_t)arch->width * (arch->experts.pre_gate ? 2 : 1);
}

static inline qd_mat qd_residual(const qd_arch *arch, qd_mat state) {
    return qd_mat_cols(state, 0, arch->width);
}

/* What a layer computed on the way, in scratch. */
typedef struct {
    qd_linear_input inputs[QD_SITES];
    qd_mat outputs[QD_SITES]; /* of the sites that do not add to the state */
    qd_attention attention;
    qd_routing routing;
    /* For gradients only: x before each half, and q and k before their norms. */
    qd_mat start, middle, unnormed, log_sums;
} qd_tape;

static inline const int32_t *qd_tape_offsets(const qd_tape *tape, qd_site site) {
    return qd_site_is_routed(site) ? tape->routing.offsets : NULL;
}

/* All zero for a plain pass. */
typedef struct {
    qd_tape *tapes; /* one per layer; the scratch that they point into then stays taken */
    bool for_gradients;
    const qd_tape *routed_like; /* another pass's tapes, whose routing is used again */
    const qd_linear *until;     /* the pass ends once this has its input for the last time */
    /* Optional, on the device: the rows of the output that are wanted, at most the batch's number.
     * They come out as the state's first rows. The others stop at the last layer's attention. */
    const int32_t *wanted;
    int64_t wanted_count;
} qd_run;

void qd_block_forward(const qd_block *block, const qd_batch *batch, qd_mat state, qd_run run);

/* Fills each linear's `grad`, given the gradient of the block's x. Spoils that gradient and the
 * tapes. Routing counts as a constant. */
void qd_block_backward(const qd_block *block, const qd_batch *batch, qd_mat d_x,
                       const qd_tape *tapes);
