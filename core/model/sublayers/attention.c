#include "core/model/sublayers/attention.h"

#include "core/model/sublayer.h"

enum { QKV, OUT };

typedef struct {
    qd_mat q, k, v, qk, kv;
} heads;

/* Also takes just q and k. */
static heads split_heads(qd_attention_spec spec, qd_mat m) {
    int64_t q = (int64_t)spec.heads * spec.head_dim, kv = (int64_t)spec.kv_heads * spec.head_dim;
    return (heads){.q = qd_mat_cols(m, 0, q),
                   .k = qd_mat_cols(m, q, kv),
                   .v = qd_mat_cols(m, q + kv, kv),
                   .qk = qd_mat_cols(m, 0, q + kv),
                   .kv = qd_mat_cols(m, q, 2 * kv)};
}

/* Adds each sequence's new keys and values to the cache, which attention then reads. */
static qd_mat extend_cache(const qd_sublayer_pass *p, qd_mat kv) {
    qd_mat cache = qd_batch_cache(p->batch, p->sublayer);
    for (int32_t i = 0; i < p->batch->attention.span_count; i++) {
        qd_span span = p->batch->host_spans[i];
        p->ops->copy(qd_mat_rows(cache, span.first_key + span.keys - span.queries, span.queries),
                     qd_mat_rows(kv, span.first_query, span.queries));
    }
    return cache;
}

static bool forward(qd_sublayer_pass *p, qd_mat normed) {
    const qd_sublayer *sublayer = p->sublayer;
    qd_attention_spec spec = sublayer->attention;
    qd_tape *tape = p->tape;
    if (!qd_project(p, QKV, normed, (qd_mat){0}))
        return false;
    heads h = split_heads(spec, tape->outputs[QKV]);
    if (sublayer->query_norm) {
        tape->unnormed = qd_keep_for_backward(p, h.qk);
        p->ops->norm(h.q, h.q, qd_block_gain(p->block, sublayer->query_norm), spec.head_dim,
                     p->arch->epsilon);
        p->ops->norm(h.k, h.k, qd_block_gain(p->block, sublayer->key_norm), spec.head_dim,
                     p->arch->epsilon);
    }
    p->ops->rope(h.qk, spec.head_dim, p->batch->ropes[spec.rope], p->batch->positions, false);
    qd_mat kv = p->batch->cache.data ? extend_cache(p, h.kv) : h.kv;
    qd_attention *attention = &tape->attention;
    *attention = p->batch->attention;
    attention->q = h.q;
    attention->k = qd_mat_cols(kv, 0, h.k.cols);
    attention->v = qd_mat_cols(kv, h.k.cols, h.k.cols);
    attention->head_dim = spec.head_dim;
    attention->mask = spec.mask;
    attention->scale = spec.scale;
    if (p->run.for_gradients)
        tape->log_sums = qd_scratch(p->device, QD_F32, normed.rows, spec.heads);
    qd_mat mixed = qd_work_matrix(p, normed.rows, h.q.cols);
    p->ops->attend(mixed, tape->log_sums, *attention);
    mixed = qd_drop_unwanted(p, mixed);
    return qd_project(p, OUT, mixed, p->sum);
}

static qd_mat backward(const qd_sublayer_pass *p, qd_mat d_out, bool wanted) {
    const qd_sublayer *sublayer = p->sublayer;
    qd_attention_spec spec = sublayer->attention;
    const qd_tape *tape = p->tape;
    qd_mat d_mixed = qd_project_backward(p, OUT, d_out, true);
    qd_mat d_qkv = qd_work_matrix(p, d_out.rows, tape->outputs[QKV].cols);
    heads d = split_heads(spec, d_qkv);
    p->ops->attend_backward(d.q, d.k, d.v, d_mixed, tape->inputs[OUT].raw, tape->log_sums,
                            tape->attention);
    p->ops->rope(d.qk, spec.head_dim, p->batch->ropes[spec.rope], p->batch->positions, true);
    if (sublayer->query_norm) {
        heads h = split_heads(spec, tape->unnormed);
        p->ops->norm_backward(d.q, d.q, h.q, qd_block_gain(p->block, sublayer->query_norm),
                              spec.head_dim, p->arch->epsilon, false);
        p->ops->norm_backward(d.k, d.k, h.k, qd_block_gain(p->block, sublayer->key_norm),
                              spec.head_dim, p->arch->epsilon, false);
    }
    return qd_project_backward(p, QKV, d_qkv, wanted);
}

static const qd_sublayer_type type = {
    .name = "attention", .mixes_tokens = true, .forward = forward, .backward = backward};

qd_sublayer *qd_add_attention(qd_builder *b, qd_attention_config config) {
    qd_attention_spec spec = config.spec;
    int64_t q = (int64_t)spec.heads * spec.head_dim, kv = (int64_t)spec.kv_heads * spec.head_dim;
    qd_sublayer *sublayer = qd_add_sublayer(b, &type, config.residual);
    sublayer->attention = spec;
    sublayer->cache_width = 2 * kv;
    sublayer->query_norm = qd_add_norm(b, QD_INNER_NORM, config.query_norm, spec.head_dim);
    sublayer->key_norm = qd_add_norm(b, QD_INNER_NORM, config.key_norm, spec.head_dim);
    qd_add_linear(b, sublayer, QKV,
                  (qd_tensor_spec){.label = "qkv",
                                   .shape.cols = b->arch->width,
                                   .parts = {{.role = QD_QUERY, .names = config.query, .rows = q},
                                             {.role = QD_KEY, .names = config.key, .rows = kv},
                                             {.role = QD_VALUE, .names = config.value, .rows = kv}},
                                   .head_dim = spec.head_dim,
                                   .bias = config.qkv_bias});
    qd_add_linear(b, sublayer, OUT,
                  (qd_tensor_spec){.label = "out",
                                   .shape = {.rows = b->arch->width, .cols = q},
                                   .parts = {{.names = config.out}},
                                   .reads = QD_READS_HEADS,
                                   .head_dim = spec.head_dim,
                                   .ends_sublayer = true,
                                   .split = QD_SPLIT_COLS,
                                   .bias = config.out_bias});
    return sublayer;
}
