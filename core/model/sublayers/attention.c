#include "core/model/sublayers/attention.h"

#include "core/model/sublayer.h"

enum { QKV, OUT };
enum { QUERY_NORM, KEY_NORM };
enum { UNNORMED, GATED }; /* on the tape */

typedef struct {
    qd_mat q, k, v, qk, kv;
} heads;

static int64_t query_width(qd_attention_spec spec) {
    return (int64_t)spec.heads * spec.head_dim;
}

static int64_t key_width(qd_attention_spec spec) {
    return (int64_t)spec.kv_heads * spec.head_dim;
}

/* Also takes just q, and the others then have no columns. */
static heads split_heads(qd_attention_spec spec, qd_mat m) {
    int64_t q = query_width(spec), kv = (m.cols - q) / 2;
    return (heads){.q = qd_mat_cols(m, 0, q),
                   .k = qd_mat_cols(m, q, kv),
                   .v = qd_mat_cols(m, q + kv, kv),
                   .qk = qd_mat_cols(m, 0, q + kv),
                   .kv = qd_mat_cols(m, q, 2 * kv)};
}

/* The projection's output as q, k and v. Any gates are moved in front of those. */
static qd_mat arranged(const qd_sublayer_pass *p, qd_mat projected) {
    qd_attention_spec spec = p->sublayer->attention;
    int64_t q = query_width(spec), kv = key_width(spec), dim = spec.head_dim;
    if (spec.gated) {
        qd_mat pairs = qd_reshaped(
            qd_duplicate(p->device, qd_mat_cols(projected, 0, 2 * q), projected.type), 2 * dim);
        for (int64_t half = 0; half < 2; half++) {
            qd_mat own = qd_duplicate(p->device, qd_mat_cols(pairs, half * dim, dim), pairs.type);
            p->ops->copy(qd_mat_cols(projected, q - half * q, q), qd_reshaped(own, q));
        }
        return qd_mat_cols(projected, q, projected.cols - q);
    }
    if (!spec.values_are_keys)
        return projected;
    qd_mat all = qd_work_matrix(p, projected.rows, q + 2 * kv);
    p->ops->copy(qd_mat_cols(all, 0, q + kv), projected);
    p->ops->copy(qd_mat_cols(all, q + kv, kv), qd_mat_cols(projected, q, kv));
    return all;
}

/* The way back, for a gradient that has any gates' in front. */
static qd_mat as_projected(const qd_sublayer_pass *p, qd_mat d) {
    qd_attention_spec spec = p->sublayer->attention;
    int64_t q = query_width(spec), kv = key_width(spec), dim = spec.head_dim;
    if (spec.gated) {
        qd_mat pairs = qd_work_matrix(p, d.rows * spec.heads, 2 * dim);
        for (int64_t half = 0; half < 2; half++) {
            qd_mat own = qd_duplicate(p->device, qd_mat_cols(d, q - half * q, q), d.type);
            p->ops->copy(qd_mat_cols(pairs, half * dim, dim), qd_reshaped(own, dim));
        }
        p->ops->copy(qd_mat_cols(d, 0, 2 * q), qd_reshaped(pairs, 2 * q));
    }
    if (!spec.values_are_keys)
        return d;
    p->ops->add(qd_mat_cols(d, q, kv), qd_mat_cols(d, q + kv, kv), 1);
    return qd_mat_cols(d, 0, q + kv);
}

/* In place: the norms of `h`, or, given what they read, their backward pass. */
static void norm_heads(const qd_sublayer_pass *p, heads h, const heads *unnormed) {
    const qd_sublayer *sublayer = p->sublayer;
    int32_t dim = sublayer->attention.head_dim;
    if (!sublayer->own[QUERY_NORM])
        return;
    const float *gains[] = {
        qd_own_vector(p, QUERY_NORM), h.k.cols ? qd_own_vector(p, KEY_NORM) : NULL,
        h.v.cols && sublayer->attention.norms_values ? qd_even_gain(p, dim, 1) : NULL};
    heads read = unnormed ? *unnormed : h;
    qd_mat parts[] = {h.q, h.k, h.v}, inputs[] = {read.q, read.k, read.v};
    for (int i = 0; i < 3 && gains[i]; i++)
        if (unnormed)
            p->ops->norm_backward(parts[i], parts[i], inputs[i], gains[i], dim, p->arch->epsilon,
                                  false);
        else
            p->ops->norm(parts[i], parts[i], gains[i], dim, p->arch->epsilon);
}

/* The keys and values that the state carries, or their gradient. Absent if it has none. */
static qd_mat carried(const qd_sublayer_pass *p) {
    const qd_sublayer *sublayer = p->sublayer;
    return sublayer->carried && p->state.cols > sublayer->carried
               ? qd_mat_cols(p->state, sublayer->carried, 2 * key_width(sublayer->attention))
               : (qd_mat){0};
}

static qd_mat keys_and_values(const qd_sublayer_pass *p, qd_mat own) {
    const qd_sublayer *lender = p->sublayer->keys_of;
    if (p->batch->cache.data)
        return lender ? qd_batch_cache(p->batch, lender) : qd_extend_cache(p, own);
    if (lender)
        return qd_as_type(p->device, carried(p), own.type);
    if (carried(p).data)
        p->ops->copy(carried(p), own);
    return own;
}

static bool forward(qd_sublayer_pass *p, qd_mat normed) {
    qd_attention_spec spec = p->sublayer->attention;
    qd_tape *tape = p->tape;
    if (!qd_project(p, QKV, normed, (qd_mat){0}))
        return false;
    qd_mat qkv = arranged(p, tape->outputs[QKV]);
    heads h = split_heads(spec, qkv);
    if (p->sublayer->own[QUERY_NORM])
        tape->kept[UNNORMED] = qd_keep_for_backward(p, qkv);
    norm_heads(p, h, NULL);
    p->ops->rope(h.qk, spec.head_dim, p->batch->ropes[spec.rope], p->batch->positions, 0);
    qd_mat kv = keys_and_values(p, h.kv);
    qd_attention *attention = &tape->attention;
    *attention = p->batch->attention;
    attention->q = h.q;
    attention->k = qd_mat_cols(kv, 0, kv.cols / 2);
    attention->v = qd_mat_cols(kv, kv.cols / 2, kv.cols / 2);
    attention->head_dim = spec.head_dim;
    attention->mask = spec.mask;
    attention->scale = spec.scale;
    if (p->run.for_gradients)
        tape->log_sums = qd_scratch(p->device, QD_F32, normed.rows, spec.heads);
    qd_mat mixed = qd_work_matrix(p, normed.rows, h.q.cols);
    p->ops->attend(mixed, tape->log_sums, *attention);
    if (spec.gated)
        mixed = qd_apply_gate(p, &tape->kept[GATED], qd_mat_cols(tape->outputs[QKV], 0, mixed.cols),
                              mixed, QD_SIGMOID);
    mixed = qd_drop_unwanted(p, mixed);
    return qd_project(p, OUT, mixed, p->sum);
}

static qd_mat backward(const qd_sublayer_pass *p, qd_mat d_out, bool wanted) {
    const qd_sublayer *sublayer = p->sublayer;
    qd_attention_spec spec = sublayer->attention;
    const qd_tape *tape = p->tape;
    int64_t q = query_width(spec), all = q + 2 * key_width(spec), gates = spec.gated ? q : 0;
    qd_mat mixed = tape->inputs[OUT].raw, d_mixed = qd_project_backward(p, OUT, d_out, true);
    qd_mat d_all = qd_work_matrix(p, d_out.rows, gates + all);
    if (spec.gated) {
        p->ops->glu_backward(qd_mat_cols(d_all, 0, 2 * q), d_mixed, tape->kept[GATED], QD_SIGMOID);
        p->ops->copy(d_mixed, qd_mat_cols(d_all, q, q));
        mixed = qd_mat_cols(tape->kept[GATED], q, q);
    }
    heads d = split_heads(spec, qd_mat_cols(d_all, gates, all));
    p->ops->attend_backward(d.q, d.k, d.v, d_mixed, mixed, tape->log_sums, tape->attention);
    if (carried(p).data)
        p->ops->add(sublayer->keys_of ? carried(p) : d.kv, sublayer->keys_of ? d.kv : carried(p),
                    1);
    if (sublayer->keys_of)
        d = split_heads(spec, d_all = d.q);
    p->ops->rope(d.qk, spec.head_dim, p->batch->ropes[spec.rope], p->batch->positions,
                 QD_TURN_BACK);
    heads unnormed = split_heads(spec, tape->kept[UNNORMED]);
    norm_heads(p, d, &unnormed);
    return qd_project_backward(p, QKV, as_projected(p, d_all), wanted);
}

static const qd_sublayer_type plain = {.name = "attention",
                                       .mixes_tokens = true,
                                       .rotates = true,
                                       .forward = forward,
                                       .backward = backward};
static const qd_sublayer_type gated = {
    .name = "gated attention", .mixes_tokens = true, .forward = forward, .backward = backward};

qd_sublayer *qd_add_attention(qd_builder *b, qd_attention_config config) {
    qd_attention_spec spec = config.spec;
    int64_t q = query_width(spec), kv = key_width(spec);
    qd_sublayer *sublayer = qd_add_sublayer(b, spec.gated ? &gated : &plain, config.residual);
    if (config.keys_of) {
        config.key = config.key_norm = (qd_names){0};
        spec.values_are_keys = false;
        sublayer->keys_of = config.keys_of;
        sublayer->carried = config.keys_of->carried;
    } else {
        sublayer->cache_width = 2 * kv;
        sublayer->carried = config.lends_keys ? qd_add_carried(b, 2 * kv) : 0;
    }
    if (spec.values_are_keys)
        config.value = (qd_names){0};
    sublayer->attention = spec;
    sublayer->own[QUERY_NORM] = qd_add_norm(b, QD_INNER_NORM, config.query_norm, spec.head_dim);
    sublayer->own[KEY_NORM] = qd_add_norm(b, QD_INNER_NORM, config.key_norm, spec.head_dim);
    qd_add_linear(
        b, sublayer, QKV,
        (qd_tensor_spec){
            .label = "qkv",
            .shape.cols = b->arch->width,
            .parts = {{.role = QD_QUERY, .names = config.query, .rows = spec.gated ? 2 * q : q},
                      {.role = QD_KEY, .names = config.key, .rows = kv},
                      {.role = QD_VALUE, .names = config.value, .rows = kv}},
            .head_dim = spec.head_dim,
            .bias = config.qkv_bias});
    qd_add_head_output(b, sublayer, OUT, config.out, spec.heads, spec.head_dim)->bias =
        config.out_bias;
    return sublayer;
}

qd_tensor_spec *qd_add_head_output(qd_builder *b, qd_sublayer *sublayer, int32_t slot,
                                   qd_names names, int64_t count, int32_t head_dim) {
    return qd_add_linear(
        b, sublayer, slot,
        (qd_tensor_spec){.label = "out",
                         .shape = {.rows = b->arch->width, .cols = count * head_dim},
                         .parts = {{.names = names}},
                         .reads = QD_READS_HEADS,
                         .head_dim = head_dim,
                         .ends_sublayer = true,
                         .split = QD_SPLIT_COLS});
}
