#include "core/model/layer.h"

/* One layer at work on one batch. */
typedef struct {
    qd_device *device;
    const qd_ops *ops;
    const qd_arch *arch;
    const qd_batch *batch;
    const qd_layer *layer;
    int64_t rows;
} pass;

static pass pass_of(const qd_batch *batch, const qd_layer *layer, qd_mat state) {
    return (pass){batch->device, batch->device->ops, batch->arch, batch, layer, state.rows};
}

static qd_mat take(const pass *p, int64_t cols) {
    return qd_scratch(p->device, p->device->work, p->rows, cols);
}

static qd_mat saved(const pass *p, qd_mat m) {
    qd_mat copy = qd_scratch(p->device, m.type, m.rows, m.cols);
    p->ops->copy(copy, m);
    return copy;
}

static qd_mat normed(const pass *p, qd_mat state, const float *gain) {
    qd_mat out = take(p, state.cols);
    p->ops->norm(out, state, gain, state.cols, p->arch->epsilon);
    return out;
}

static qd_mat project(const pass *p, qd_tape *tape, qd_site site, qd_mat in) {
    const qd_linear *linear = p->layer->linears[site];
    qd_mat out = take(p, linear->shape.rows);
    tape->inputs[site] = qd_linear_forward(p->device, out, linear, in, false);
    return out;
}

static void project_onto(const pass *p, qd_tape *tape, qd_site site, qd_mat in, qd_mat state) {
    tape->inputs[site] = qd_linear_forward(p->device, state, p->layer->linears[site], in, true);
}

static qd_mat project_backward(const pass *p, const qd_tape *tape, qd_site site, qd_mat d_out,
                               bool wanted) {
    return qd_linear_backward(p->device, p->layer->linears[site], tape->inputs[site], d_out,
                              wanted);
}

typedef struct {
    qd_mat q, k, v, qk;
} heads;

static heads split_heads(const qd_arch *arch, qd_mat qkv) {
    int64_t q = (int64_t)arch->heads * arch->head_dim, kv = (qkv.cols - q) / 2;
    return (heads){qd_mat_cols(qkv, 0, q), qd_mat_cols(qkv, q, kv), qd_mat_cols(qkv, q + kv, kv),
                   qd_mat_cols(qkv, 0, q + kv)};
}

static void attention_forward(const pass *p, qd_tape *tape, qd_mat state, qd_purpose purpose) {
    heads h =
        split_heads(p->arch, project(p, tape, QD_QKV, normed(p, state, p->layer->attention_norm)));
    p->ops->rope(h.qk, p->batch->rope, p->batch->positions, false);
    tape->attention = p->batch->attention;
    tape->attention.q = h.q;
    tape->attention.k = h.k;
    tape->attention.v = h.v;
    if (purpose == QD_FOR_GRADIENTS) {
        tape->start = saved(p, state);
        tape->log_sums = qd_scratch(p->device, QD_F32, p->rows, p->arch->heads);
    }
    qd_mat mixed = take(p, h.q.cols);
    p->ops->attend(mixed, tape->log_sums, tape->attention);
    project_onto(p, tape, QD_OUT, mixed, state);
}

/* Nothing before a block's first layer is trained, so there the state's gradient is not wanted. */
static void attention_backward(const pass *p, const qd_tape *tape, qd_mat d_state, bool wanted) {
    qd_mat d_mixed = project_backward(p, tape, QD_OUT, d_state, true);
    qd_mat d_qkv = take(p, p->layer->linears[QD_QKV]->shape.rows);
    heads d = split_heads(p->arch, d_qkv);
    p->ops->attend_backward(d.q, d.k, d.v, d_mixed, tape->inputs[QD_OUT].raw, tape->log_sums,
                            tape->attention);
    p->ops->rope(d.qk, p->batch->rope, p->batch->positions, true);
    qd_mat d_normed = project_backward(p, tape, QD_QKV, d_qkv, wanted);
    if (wanted)
        p->ops->norm_backward(d_state, d_normed, tape->start, p->layer->attention_norm,
                              d_state.cols, p->arch->epsilon, true);
}

static void mlp_forward(const pass *p, qd_tape *tape, qd_mat state, qd_purpose purpose) {
    if (purpose == QD_FOR_GRADIENTS)
        tape->middle = saved(p, state);
    tape->gate_up = project(p, tape, QD_GATE_UP, normed(p, state, p->layer->mlp_norm));
    qd_mat hidden = take(p, tape->gate_up.cols / 2);
    p->ops->swiglu(hidden, tape->gate_up);
    project_onto(p, tape, QD_DOWN, hidden, state);
}

static void mlp_backward(const pass *p, const qd_tape *tape, qd_mat d_state) {
    qd_mat d_hidden = project_backward(p, tape, QD_DOWN, d_state, true);
    p->ops->swiglu_backward(tape->gate_up, d_hidden, tape->gate_up);
    qd_mat d_normed = project_backward(p, tape, QD_GATE_UP, tape->gate_up, true);
    p->ops->norm_backward(d_state, d_normed, tape->middle, p->layer->mlp_norm, d_state.cols,
                          p->arch->epsilon, true);
}

void qd_block_forward(const qd_block *block, const qd_batch *batch, qd_mat state, qd_tape *tapes,
                      qd_purpose purpose) {
    qd_mark mark = qd_scratch_mark(batch->device);
    for (int32_t i = 0; i < block->layer_count; i++) {
        pass p = pass_of(batch, &block->layers[i], state);
        qd_tape tape = {0};
        attention_forward(&p, &tape, state, purpose);
        if (!tapes)
            qd_scratch_rewind(p.device, mark);
        mlp_forward(&p, &tape, state, purpose);
        if (tapes)
            tapes[i] = tape;
        else
            qd_scratch_rewind(p.device, mark);
    }
}

void qd_block_backward(const qd_block *block, const qd_batch *batch, qd_mat d_state,
                       const qd_tape *tapes) {
    qd_mark mark = qd_scratch_mark(batch->device);
    for (int32_t i = block->layer_count - 1; i >= 0; i--) {
        pass p = pass_of(batch, &block->layers[i], d_state);
        mlp_backward(&p, &tapes[i], d_state);
        qd_scratch_rewind(p.device, mark);
        attention_backward(&p, &tapes[i], d_state, i > 0);
        qd_scratch_rewind(p.device, mark);
    }
}
