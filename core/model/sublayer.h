/* Sublayers at work, forward and backward. Each type in sublayers/ computes only its own function;
 * the norms around it and the sum with the state are written once, here.
 *
 * The state is fp32, one row per token, and is changed in place. It is x, followed by whatever
 * the model's sublayers carry for later ones. */
#pragma once

#include "core/model/batch.h"
#include "core/model/block.h"
#include "core/model/routing.h"

static inline qd_mat qd_residual(const qd_arch *arch, qd_mat state) {
    return qd_mat_cols(state, 0, arch->width);
}

/* What a sublayer computed on the way, in scratch. */
typedef struct {
    qd_linear_input inputs[QD_MAX_LINEARS];
    qd_mat outputs[QD_MAX_LINEARS]; /* of the linears that do not add to the sublayer's */
    qd_attention attention;
    qd_routing routing;
    qd_delta_rule rule;
    /* For gradients only: x, the output before a post-norm, and what its type needs. */
    qd_mat start, output, log_sums, kept[4];
} qd_tape;

/* One for each of a block's sublayers. The caller frees them. */
qd_tape *qd_tapes_new(const qd_block_spec *block);
/* Of those, the one of a linear's use number `use`. */
const qd_tape *qd_tape_of(const qd_tape *tapes, const qd_block *block, const qd_linear *linear,
                          int32_t use);

static inline const int32_t *qd_tape_offsets(const qd_tape *tape, const qd_linear *linear) {
    return qd_is_routed(linear->spec) ? tape->routing.offsets : NULL;
}

/* All zero for a plain pass. */
typedef struct {
    qd_tape *tapes;     /* the scratch that they point into then stays taken */
    int32_t first, end; /* the sublayers that run; an `end` of 0 is the last */
    bool for_gradients;
    const qd_tape *routed_like;  /* another pass's tapes, whose routing is used again */
    const qd_tensor_spec *until; /* the pass ends once this has its input for the last time */
    /* Optional, on the device: the rows of the output that are wanted, at most the batch's number.
     * They come out as the state's first rows. The others stop once no token reads another. */
    const int32_t *wanted;
    int64_t wanted_count;
} qd_run;

void qd_block_forward(const qd_block *block, const qd_batch *batch, qd_mat state, qd_run run);

/* Fills each linear's `grad`, given the gradient of the block's state, or of its x alone. Spoils
 * the tapes. With `to_input` that gradient becomes the one of the block's input, and otherwise it
 * is spoiled too. Routing counts as a constant. */
void qd_block_backward(const qd_block *block, const qd_batch *batch, qd_mat d_state,
                       const qd_tape *tapes, bool to_input);

/* The rest is for the types. This is one sublayer at work on one batch. */
typedef struct {
    qd_device *device;
    const qd_ops *ops;
    const qd_arch *arch;
    const qd_batch *batch;
    const qd_block *block;
    const qd_sublayer *sublayer;
    qd_tape *tape;
    qd_run run;
    qd_mat state; /* or, going back, its gradient */
    qd_mat sum;   /* going forward: what the output is added to */
} qd_sublayer_pass;

typedef struct qd_sublayer_type {
    const char *name;
    bool mixes_tokens; /* if so, it calls qd_drop_unwanted once it has */
    bool rotates;      /* it computes the same when the state and each head's values are rotated */
    /* Adds its output to `sum`. False if the run ended within it. */
    bool (*forward)(qd_sublayer_pass *, qd_mat normed);
    /* Returns the gradient of `normed`, which may be left unfinished unless it is `wanted`. */
    qd_mat (*backward)(const qd_sublayer_pass *, qd_mat d_out, bool wanted);
} qd_sublayer_type;

/* Runs the linear in `slot`. Adds to `onto`, or else writes the tape's output. False if the run
 * ends here. */
bool qd_project(const qd_sublayer_pass *p, int32_t slot, qd_mat in, qd_mat onto);
qd_mat qd_project_backward(const qd_sublayer_pass *p, int32_t slot, qd_mat d_out, bool wanted);
/* A copy for the tape, if gradients will need it. */
qd_mat qd_keep_for_backward(const qd_sublayer_pass *p, qd_mat m);
/* Narrows the pass to the rows that are wanted, and returns those of `mixed`. */
qd_mat qd_drop_unwanted(qd_sublayer_pass *p, qd_mat mixed);

/* Adds the batch's rows to the sublayer's cache, and returns that. */
qd_mat qd_extend_cache(const qd_sublayer_pass *p, qd_mat fresh);

/* These return new matrices in scratch. */
qd_mat qd_zeros(const qd_sublayer_pass *p, qd_type type, int64_t rows, int64_t cols);
/* A gain for a norm that has none of its own. */
const float *qd_even_gain(const qd_sublayer_pass *p, int64_t width, float value);
/* Work. `gate` and `up` are real, and `joined` gets them side by side. */
qd_mat qd_apply_gate(const qd_sublayer_pass *p, qd_mat *joined, qd_mat gate, qd_mat up,
                     qd_activation activation);

/* Of a matrix with no gaps: a view with a row for each head of each token, and the way back. */
static inline qd_mat qd_reshaped(qd_mat m, int64_t cols) {
    return qd_mat_of(m.data, m.type, m.rows * m.cols / cols, cols);
}

static inline const float *qd_own_vector(const qd_sublayer_pass *p, int32_t number) {
    return qd_block_gain(p->block, p->sublayer->own[number]);
}

/* In scratch. */
static inline qd_mat qd_work_matrix(const qd_sublayer_pass *p, int64_t rows, int64_t cols) {
    return qd_scratch(p->device, p->device->work, rows, cols);
}
