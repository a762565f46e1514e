#include "core/model/layer.h"

/* One layer at work on one batch. */
typedef struct {
    qd_device *device;
    const qd_ops *ops;
    const qd_arch *arch;
    const qd_batch *batch;
    const qd_layer *layer;
    qd_tape *tape;
    qd_mat x; /* or its gradient */
    qd_run run;
} pass;

static pass pass_of(const qd_batch *batch, const qd_layer *layer, qd_tape *tape, qd_mat x) {
    return (pass){batch->device, batch->device->ops, batch->arch, batch, layer, tape, x};
}

static qd_mat take(const pass *p, int64_t rows, int64_t cols) {
    return qd_scratch(p->device, p->device->work, rows, cols);
}

static qd_mat kept(const pass *p, qd_mat m) {
    return p->run.for_gradients ? qd_duplicate(p->device, m, m.type) : (qd_mat){0};
}

static qd_mat normed(const pass *p, const float *gain) {
    qd_mat out = take(p, p->x.rows, p->x.cols);
    p->ops->norm(out, p->x, gain, p->x.cols, p->arch->epsilon);
    return out;
}

/* Adds to `onto`, or else writes the tape's output. False if the run ends here. */
static bool project(const pass *p, qd_site site, qd_mat in, qd_mat onto) {
    const qd_linear *linear = p->layer->linears[site];
    p->tape->inputs[site] = qd_linear_prepare(p->device, linear, in, p->run.for_gradients);
    if (linear == p->run.until)
        return false;
    if (!onto.data)
        p->tape->outputs[site] = take(p, in.rows, linear->shape.rows / linear->shape.experts);
    qd_linear_forward(p->device, onto.data ? onto : p->tape->outputs[site], linear,
                      p->tape->inputs[site], qd_tape_offsets(p->tape, site), onto.data);
    return true;
}

static qd_mat project_backward(const pass *p, qd_site site, qd_mat d_out, bool wanted) {
    return qd_linear_backward(p->device, p->layer->linears[site], p->tape->inputs[site],
                              qd_tape_offsets(p->tape, site), d_out, wanted);
}

typedef struct {
    qd_mat q, k, v, qk, kv;
} heads;

/* Also takes just q and k. */
static heads split_heads(const qd_arch *arch, qd_mat m) {
    int64_t q = (int64_t)arch->heads * arch->head_dim,
            kv = (int64_t)arch->kv_heads * arch->head_dim;
    return (heads){qd_mat_cols(m, 0, q), qd_mat_cols(m, q, kv), qd_mat_cols(m, q + kv, kv),
                   qd_mat_cols(m, 0, q + kv), qd_mat_cols(m, q, 2 * kv)};
}

/* Adds each sequence's new keys and values to the cache, which attention then reads. */
static qd_mat extend_cache(const pass *p, qd_mat kv) {
    qd_mat cache =
        qd_mat_rows(p->batch->cache, p->layer->index * p->batch->cache.rows, p->batch->cache.rows);
    for (int32_t i = 0; i < p->batch->attention.span_count; i++) {
        qd_span span = p->batch->host_spans[i];
        p->ops->copy(qd_mat_rows(cache, span.first_key + span.keys - span.queries, span.queries),
                     qd_mat_rows(kv, span.first_query, span.queries));
    }
    return cache;
}

/* Moves the wanted rows to the front of the state, and returns those of attention's output. */
static qd_mat drop_unwanted(pass *p, qd_mat state, qd_mat mixed) {
    int64_t count = p->run.wanted_count;
    p->ops->copy(qd_mat_rows(state, 0, count), qd_gather(p->device, state, p->run.wanted, count));
    p->x.rows = count;
    return qd_gather(p->device, mixed, p->run.wanted, count);
}

static bool attention_forward(pass *p, qd_mat state) {
    const qd_arch *arch = p->arch;
    qd_tape *tape = p->tape;
    tape->start = kept(p, p->x);
    if (!project(p, QD_QKV, normed(p, p->layer->attention_norm), (qd_mat){0}))
        return false;
    heads h = split_heads(arch, tape->outputs[QD_QKV]);
    if (arch->family->qk_norm) {
        tape->unnormed = kept(p, h.qk);
        p->ops->norm(h.q, h.q, p->layer->qk_norms[0], arch->head_dim, arch->epsilon);
        p->ops->norm(h.k, h.k, p->layer->qk_norms[1], arch->head_dim, arch->epsilon);
    }
    p->ops->rope(h.qk, arch->head_dim, p->batch->rope, p->batch->positions, false);
    qd_mat kv = p->batch->cache.data ? extend_cache(p, h.kv) : h.kv;
    tape->attention = p->batch->attention;
    tape->attention.q = h.q;
    tape->attention.k = qd_mat_cols(kv, 0, h.k.cols);
    tape->attention.v = qd_mat_cols(kv, h.k.cols, h.k.cols);
    tape->attention.mask =
        (qd_mask){arch->causal, arch->slides[p->layer->index] ? arch->window : 0};
    if (p->run.for_gradients)
        tape->log_sums = qd_scratch(p->device, QD_F32, p->x.rows, arch->heads);
    qd_mat mixed = take(p, p->x.rows, h.q.cols);
    p->ops->attend(mixed, tape->log_sums, tape->attention);
    if (p->run.wanted)
        mixed = drop_unwanted(p, state, mixed);
    return project(p, QD_OUT, mixed, p->x);
}

/* Nothing before a block's first layer is trained, so there the gradient of x is not wanted. */
static void attention_backward(const pass *p, bool wanted) {
    const qd_arch *arch = p->arch;
    const qd_tape *tape = p->tape;
    qd_mat d_mixed = project_backward(p, QD_OUT, p->x, true);
    qd_mat d_qkv = take(p, p->x.rows, tape->outputs[QD_QKV].cols);
    heads d = split_heads(arch, d_qkv);
    p->ops->attend_backward(d.q, d.k, d.v, d_mixed, tape->inputs[QD_OUT].raw, tape->log_sums,
                            tape->attention);
    p->ops->rope(d.qk, arch->head_dim, p->batch->rope, p->batch->positions, true);
    if (arch->family->qk_norm) {
        heads h = split_heads(arch, tape->unnormed);
        p->ops->norm_backward(d.q, d.q, h.q, p->layer->qk_norms[0], arch->head_dim, arch->epsilon,
                              false);
        p->ops->norm_backward(d.k, d.k, h.k, p->layer->qk_norms[1], arch->head_dim, arch->epsilon,
                              false);
    }
    qd_mat d_normed = project_backward(p, QD_QKV, d_qkv, wanted);
    if (wanted)
        p->ops->norm_backward(p->x, d_normed, tape->start, p->layer->attention_norm, p->x.cols,
                              arch->epsilon, true);
}

/* `gate_up` is QD_GATE_UP or QD_EXPERT_GATE_UP, and its down projection is the next site. */
static bool mlp_forward(const pass *p, qd_site gate_up, qd_mat in, qd_mat onto) {
    if (!project(p, gate_up, in, (qd_mat){0}))
        return false;
    qd_mat hidden = take(p, in.rows, p->tape->outputs[gate_up].cols / 2);
    p->ops->glu(hidden, p->tape->outputs[gate_up], QD_SILU);
    return project(p, gate_up + 1, hidden, onto);
}

static qd_mat mlp_backward(const pass *p, qd_site gate_up, qd_mat d_out) {
    qd_mat d_hidden = project_backward(p, gate_up + 1, d_out, true),
           both = p->tape->outputs[gate_up];
    p->ops->glu_backward(both, d_hidden, both, QD_SILU);
    return project_backward(p, gate_up, both, true);
}

static bool experts_forward(const pass *p, qd_mat h, qd_mat router_input) {
    qd_routing *routing = &p->tape->routing;
    int32_t top_k = p->arch->experts.router.top_k;
    if (p->run.routed_like)
        *routing = p->run.routed_like->routing;
    else
        qd_route(routing, p->device, p->arch, p->layer,
                 qd_as_type(p->device, router_input, h.type));
    qd_mat in = qd_gather(p->device, h, routing->rows, h.rows * top_k);
    if (!mlp_forward(p, QD_EXPERT_GATE_UP, in, (qd_mat){0}))
        return false;
    p->ops->mix(p->x, p->tape->outputs[QD_EXPERT_DOWN], routing->entries, routing->shares, top_k,
                true);
    return true;
}

static void experts_backward(const pass *p, qd_mat d_h, bool accumulate) {
    const qd_routing *routing = &p->tape->routing;
    int32_t top_k = p->arch->experts.router.top_k;
    qd_mat d_out = p->tape->outputs[QD_EXPERT_DOWN];
    qd_mat shares = qd_mat_of((float *)routing->shares, QD_F32, d_out.rows, 1);
    p->ops->mix(d_out, p->x, routing->rows,
                qd_gather(p->device, shares, routing->visits, d_out.rows).data, 1, false);
    p->ops->mix(d_h, mlp_backward(p, QD_EXPERT_GATE_UP, d_out), routing->entries, NULL, top_k,
                accumulate);
}

static bool feed_forward(const pass *p, qd_mat state) {
    p->tape->middle = kept(p, p->x);
    qd_mat h = normed(p, p->layer->mlp_norm);
    bool pre_gate = p->arch->experts.pre_gate;
    qd_mat last_h = pre_gate ? qd_mat_cols(state, h.cols, h.cols) : h;
    if ((p->layer->linears[QD_GATE_UP] && !mlp_forward(p, QD_GATE_UP, h, p->x)) ||
        (p->layer->router.data && !experts_forward(p, h, last_h)))
        return false;
    if (pre_gate)
        p->ops->copy(last_h, h);
    return true;
}

static void feed_backward(const pass *p) {
    bool dense = p->layer->linears[QD_GATE_UP];
    qd_mat d_h = dense ? mlp_backward(p, QD_GATE_UP, p->x) : take(p, p->x.rows, p->x.cols);
    if (p->layer->router.data)
        experts_backward(p, d_h, dense);
    p->ops->norm_backward(p->x, d_h, p->tape->middle, p->layer->mlp_norm, p->x.cols,
                          p->arch->epsilon, true);
}

void qd_block_forward(const qd_block *block, const qd_batch *batch, qd_mat state, qd_run run) {
    qd_mark mark = qd_scratch_mark(batch->device);
    bool going = true;
    for (int32_t i = 0; going && i < block->layer_count; i++) {
        qd_tape own, *tape = run.tapes ? &run.tapes[i] : &own;
        memset(tape, 0, sizeof *tape);
        pass p = pass_of(batch, &block->layers[i], tape, qd_residual(batch->arch, state));
        p.run = run;
        p.run.routed_like = run.routed_like ? &run.routed_like[i] : NULL;
        if (i < block->layer_count - 1) {
            p.run.wanted = NULL;
            if (run.until && qd_site_is_routed(run.until->shape.site))
                p.run.until = NULL;
        }
        going = attention_forward(&p, state);
        if (!run.tapes)
            qd_scratch_rewind(p.device, mark);
        going = going && feed_forward(&p, qd_mat_rows(state, 0, p.x.rows));
        if (!run.tapes)
            qd_scratch_rewind(p.device, mark);
    }
}

void qd_block_backward(const qd_block *block, const qd_batch *batch, qd_mat d_x,
                       const qd_tape *tapes) {
    qd_mark mark = qd_scratch_mark(batch->device);
    /* A pool's gradient is a sum over layers, and an idle expert adds nothing to it. */
    for (const qd_linear *l = block->linears; l < block->linears + block->linear_count; l++)
        if (qd_site_is_routed(l->shape.site) && l->grad.weight.data)
            batch->device->ops->zero(l->grad.weight);
    for (int32_t i = block->layer_count - 1; i >= 0; i--) {
        pass p = pass_of(batch, &block->layers[i], (qd_tape *)&tapes[i], d_x);
        feed_backward(&p);
        qd_scratch_rewind(p.device, mark);
        attention_backward(&p, i > 0);
        qd_scratch_rewind(p.device, mark);
    }
}
