#include "core/model/sublayer.h"

#include <assert.h>

#include "core/base/memory.h"

qd_tape *qd_tapes_new(const qd_block_spec *block) {
    return QD_NEW(qd_tape, block->sublayer_count);
}

const qd_tape *qd_tape_of(const qd_tape *tapes, const qd_block *block, const qd_linear *linear,
                          int32_t use) {
    return &tapes[qd_use_of(linear->spec, use) - block->spec->sublayers];
}

bool qd_project(const qd_sublayer_pass *p, int32_t slot, qd_mat in, qd_mat onto) {
    const qd_linear *linear = qd_block_linear(p->block, p->sublayer->linears[slot]);
    qd_tape *tape = p->tape;
    tape->inputs[slot] = qd_linear_prepare(p->device, linear, in, p->run.for_gradients);
    if (linear->spec == p->run.until && p->sublayer == linear->spec->last_use)
        return false;
    if (!onto.data)
        tape->outputs[slot] =
            qd_work_matrix(p, in.rows, linear->shape.rows / linear->shape.experts);
    qd_linear_forward(p->device, onto.data ? onto : tape->outputs[slot], linear, tape->inputs[slot],
                      qd_tape_offsets(tape, linear), onto.data);
    return true;
}

qd_mat qd_project_backward(const qd_sublayer_pass *p, int32_t slot, qd_mat d_out, bool wanted) {
    const qd_linear *linear = qd_block_linear(p->block, p->sublayer->linears[slot]);
    return qd_linear_backward(p->device, linear, p->tape->inputs[slot],
                              qd_tape_offsets(p->tape, linear), d_out, wanted);
}

qd_mat qd_keep_for_backward(const qd_sublayer_pass *p, qd_mat m) {
    return p->run.for_gradients ? qd_duplicate(p->device, m, m.type) : (qd_mat){0};
}

qd_mat qd_drop_unwanted(qd_sublayer_pass *p, qd_mat mixed) {
    if (!p->run.wanted)
        return mixed;
    int64_t count = p->run.wanted_count;
    qd_mat picked = qd_gather(p->device, p->state, p->run.wanted, count);
    p->state.rows = p->sum.rows = count;
    p->ops->copy(p->state, picked);
    return qd_gather(p->device, mixed, p->run.wanted, count);
}

qd_mat qd_extend_cache(const qd_sublayer_pass *p, qd_mat fresh) {
    qd_mat cache = qd_batch_cache(p->batch, p->sublayer);
    for (int32_t i = 0; i < p->batch->attention.span_count; i++) {
        qd_span span = p->batch->host_spans[i];
        p->ops->copy(qd_mat_rows(cache, span.first_key + span.keys - span.queries, span.queries),
                     qd_mat_rows(fresh, span.first_query, span.queries));
    }
    return cache;
}

qd_mat qd_zeros(const qd_sublayer_pass *p, qd_type type, int64_t rows, int64_t cols) {
    qd_mat zeros = qd_scratch(p->device, type, rows, cols);
    p->ops->zero(zeros);
    return zeros;
}

const float *qd_even_gain(const qd_sublayer_pass *p, int64_t width, float value) {
    qd_mat gain = qd_zeros(p, QD_F32, 1, width);
    qd_add_constant(p->device, gain, value);
    return gain.data;
}

qd_mat qd_apply_gate(const qd_sublayer_pass *p, qd_mat *joined, qd_mat gate, qd_mat up,
                     qd_activation activation) {
    *joined = qd_work_matrix(p, up.rows, 2 * up.cols);
    p->ops->copy(qd_mat_cols(*joined, 0, up.cols), gate);
    p->ops->copy(qd_mat_cols(*joined, up.cols, up.cols), up);
    qd_mat out = qd_work_matrix(p, up.rows, up.cols);
    p->ops->glu(out, *joined, activation);
    return out;
}

/* If so, its last products can accumulate in the state itself. */
static bool adds_directly(const qd_sublayer *sublayer) {
    return !sublayer->post_norm && sublayer->residual_factor == 1;
}

static void apply_scalar(const qd_sublayer_pass *p, qd_mat x) {
    if (!p->sublayer->scalar)
        return;
    qd_mat shares = qd_gather(p->device, qd_block_tensor(p->block, p->sublayer->scalar),
                              qd_zeros(p, QD_I32, 1, x.rows).data, x.rows);
    p->ops->mix(x, qd_duplicate(p->device, x, x.type), NULL, shares.data, 1, false);
}

static bool forward(qd_sublayer_pass *p) {
    const qd_sublayer *sublayer = p->sublayer;
    const qd_arch *arch = p->arch;
    qd_mat x = qd_residual(arch, p->state);
    p->tape->start = qd_keep_for_backward(p, x);
    qd_mat normed = qd_work_matrix(p, x.rows, x.cols);
    if (sublayer->norm)
        p->ops->norm(normed, x, qd_block_gain(p->block, sublayer->norm), x.cols, arch->epsilon);
    else
        p->ops->copy(normed, x);
    p->sum = adds_directly(sublayer) ? x : qd_zeros(p, QD_F32, x.rows, x.cols);
    if (!sublayer->type->forward(p, normed))
        return false;
    if (sublayer->post_norm) {
        p->tape->output = qd_keep_for_backward(p, p->sum);
        p->ops->norm(p->sum, p->sum, qd_block_gain(p->block, sublayer->post_norm), x.cols,
                     arch->epsilon);
    }
    if (!adds_directly(sublayer))
        p->ops->add(qd_residual(arch, p->state), p->sum, sublayer->residual_factor);
    apply_scalar(p, qd_residual(arch, p->state));
    if (sublayer->saves_input)
        p->ops->copy(qd_mat_cols(p->state, x.cols, x.cols), normed);
    return true;
}

static void backward(const qd_sublayer_pass *p, bool wanted) {
    const qd_sublayer *sublayer = p->sublayer;
    qd_mat d_x = qd_residual(p->arch, p->state), d_out = d_x;
    apply_scalar(p, d_x);
    if (!adds_directly(sublayer)) {
        d_out = qd_zeros(p, QD_F32, d_x.rows, d_x.cols);
        p->ops->add(d_out, d_x, sublayer->residual_factor);
    }
    if (sublayer->post_norm)
        p->ops->norm_backward(d_out, d_out, p->tape->output,
                              qd_block_gain(p->block, sublayer->post_norm), d_x.cols,
                              p->arch->epsilon, false);
    qd_mat d_normed = sublayer->type->backward(p, d_out, wanted);
    if (wanted && sublayer->norm)
        p->ops->norm_backward(d_x, d_normed, p->tape->start,
                              qd_block_gain(p->block, sublayer->norm), d_x.cols, p->arch->epsilon,
                              true);
    else if (wanted)
        p->ops->add(d_x, d_normed, 1);
}

static qd_sublayer_pass pass_of(const qd_block *block, const qd_batch *batch, int32_t index,
                                qd_tape *tape) {
    return (qd_sublayer_pass){.device = batch->device,
                              .ops = batch->device->ops,
                              .arch = batch->arch,
                              .batch = batch,
                              .block = block,
                              .sublayer = &block->spec->sublayers[index],
                              .tape = tape};
}

void qd_block_forward(const qd_block *block, const qd_batch *batch, qd_mat state, qd_run run) {
    const qd_block_spec *spec = block->spec;
    int32_t last_mixer = spec->sublayer_count - 1;
    while (last_mixer > 0 && !spec->sublayers[last_mixer].type->mixes_tokens)
        last_mixer--;
    assert(!run.wanted || spec->sublayers[last_mixer].type->mixes_tokens);
    qd_mark mark = qd_scratch_mark(batch->device);
    bool going = true;
    for (int32_t i = run.first; going && i < (run.end ? run.end : spec->sublayer_count); i++) {
        qd_tape own, *tape = run.tapes ? &run.tapes[i] : &own;
        memset(tape, 0, sizeof *tape);
        qd_sublayer_pass p = pass_of(block, batch, i, tape);
        p.state = state;
        p.run = run;
        p.run.routed_like = run.routed_like ? &run.routed_like[i] : NULL;
        p.run.wanted = i == last_mixer ? run.wanted : NULL;
        going = forward(&p);
        state = p.state;
        if (!run.tapes)
            qd_scratch_rewind(p.device, mark);
    }
}

void qd_block_backward(const qd_block *block, const qd_batch *batch, qd_mat d_state,
                       const qd_tape *tapes, bool to_input) {
    qd_mark mark = qd_scratch_mark(batch->device);
    /* A pool's gradient is a sum over layers, and an idle expert adds nothing to it. */
    for (const qd_linear *l = block->linears; l < block->linears + block->linear_count; l++)
        if (qd_is_routed(l->spec) && l->grad.weight.data)
            batch->device->ops->zero(l->grad.weight);
    for (int32_t i = block->spec->sublayer_count - 1; i >= 0; i--) {
        qd_sublayer_pass p = pass_of(block, batch, i, (qd_tape *)&tapes[i]);
        p.state = d_state;
        backward(&p, i > 0 || to_input);
        qd_scratch_rewind(p.device, mark);
    }
}
