#include "core/model/sublayers/latent_attention.h"

#include "core/base/memory.h"
#include "core/model/sublayer.h"
#include "core/model/sublayers/attention.h"

enum { DOWN, QUERY_UP, KEY_UP, OUT };
enum { QUERY_NORM, LATENT_NORM };
enum { UNNORMED, PADDED }; /* on the tape */

static const float epsilon = 1e-6F; /* transformers gives these norms no other */

/* The parts of DOWN's output. */
typedef struct {
    qd_mat query, latent, rotary, cached; /* the last is the two before it */
} compressed;

static int32_t rotary_dim(const qd_sublayer *sublayer) {
    return sublayer->attention.head_dim - sublayer->latent.plain_dim;
}

static compressed split(const qd_sublayer *sublayer, qd_mat m) {
    int64_t rank = sublayer->latent.rank, rotary = rotary_dim(sublayer);
    int64_t query = m.cols - rank - rotary;
    return (compressed){qd_mat_cols(m, 0, query), qd_mat_cols(m, query, rank),
                        qd_mat_cols(m, query + rank, rotary), qd_mat_cols(m, query, rank + rotary)};
}

static void turn(const qd_sublayer_pass *p, qd_mat q, qd_mat rotary, int flags) {
    const qd_sublayer *sublayer = p->sublayer;
    qd_mat table = p->batch->ropes[sublayer->attention.rope];
    flags |= QD_TURN_LAST | (sublayer->latent.adjacent ? QD_TURN_ADJACENT : 0);
    p->ops->rope(q, sublayer->attention.head_dim, table, p->batch->positions, flags);
    p->ops->rope(rotary, (int32_t)rotary.cols, table, p->batch->positions, flags);
}

/* Fills in the keys and values, which are padded with zeros. False if the run ends here. */
static bool expand(const qd_sublayer_pass *p, qd_attention *attention, qd_mat cached) {
    qd_latent_spec spec = p->sublayer->latent;
    int64_t heads = p->sublayer->attention.heads, dim = attention->head_dim;
    int64_t rows = cached.rows * heads, rotary = dim - spec.plain_dim;
    if (!qd_project(p, KEY_UP,
                    qd_duplicate(p->device, qd_mat_cols(cached, 0, spec.rank), cached.type),
                    (qd_mat){0}))
        return false;
    qd_mat both = qd_reshaped(p->tape->outputs[KEY_UP], spec.plain_dim + spec.value_dim);
    qd_mat k = qd_work_matrix(p, rows, dim), v = qd_zeros(p, k.type, rows, dim);
    p->ops->copy(qd_mat_cols(k, 0, spec.plain_dim), qd_mat_cols(both, 0, spec.plain_dim));
    p->ops->copy(qd_mat_cols(v, 0, spec.value_dim),
                 qd_mat_cols(both, spec.plain_dim, spec.value_dim));
    QD_AUTOFREE int32_t *tokens = QD_NEW(int32_t, rows);
    for (int64_t i = 0; i < rows && !p->device->count; i++)
        tokens[i] = (int32_t)(i / heads);
    p->ops->mix(qd_mat_cols(k, spec.plain_dim, rotary), qd_mat_cols(cached, spec.rank, rotary),
                qd_arena_copy(&p->device->scratch, tokens, (size_t)rows * 4), NULL, 1, false);
    attention->k = qd_reshaped(k, heads * dim);
    attention->v = qd_reshaped(v, heads * dim);
    return true;
}

/* Whole keys are many times the size of the cache, so they are made for one sequence at a time. */
static void attend_cached(const qd_sublayer_pass *p, qd_mat out, qd_attention all, qd_mat cache) {
    for (int32_t i = 0; i < all.span_count; i++) {
        qd_span span = p->batch->host_spans[i],
                alone = {.queries = span.queries, .keys = span.keys};
        qd_mark mark = qd_scratch_mark(p->device);
        qd_attention one = all;
        one.q = qd_mat_rows(all.q, span.first_query, span.queries);
        one.spans = qd_arena_copy(&p->device->scratch, &alone, sizeof alone);
        one.span_count = 1;
        one.most_queries = span.queries;
        one.most_keys = span.keys;
        expand(p, &one, qd_mat_rows(cache, span.first_key, span.keys));
        p->ops->attend(qd_mat_rows(out, span.first_query, span.queries), (qd_mat){0}, one);
        qd_scratch_rewind(p->device, mark);
    }
}

/* Absent if the run ends here. */
static qd_mat queries_of(const qd_sublayer_pass *p, qd_mat query) {
    qd_mat own = qd_duplicate(p->device, query, query.type);
    if (!p->sublayer->linears[QUERY_UP])
        return own;
    p->ops->norm(own, own, qd_own_vector(p, QUERY_NORM), own.cols, epsilon);
    return qd_project(p, QUERY_UP, own, (qd_mat){0}) ? p->tape->outputs[QUERY_UP] : (qd_mat){0};
}

static bool forward(qd_sublayer_pass *p, qd_mat normed) {
    qd_attention_spec spec = p->sublayer->attention;
    qd_tape *tape = p->tape;
    if (!qd_project(p, DOWN, normed, (qd_mat){0}))
        return false;
    tape->kept[UNNORMED] = qd_keep_for_backward(p, tape->outputs[DOWN]);
    compressed c = split(p->sublayer, tape->outputs[DOWN]);
    qd_attention *attention = &tape->attention;
    *attention = p->batch->attention;
    attention->q = queries_of(p, c.query);
    attention->head_dim = spec.head_dim;
    attention->mask = spec.mask;
    attention->scale = spec.scale;
    if (!attention->q.data)
        return false;
    p->ops->norm(c.latent, c.latent, qd_own_vector(p, LATENT_NORM), c.latent.cols, epsilon);
    turn(p, attention->q, c.rotary, 0);
    if (p->run.for_gradients)
        tape->log_sums = qd_scratch(p->device, QD_F32, normed.rows, spec.heads);
    qd_mat padded = tape->kept[PADDED] = qd_work_matrix(p, normed.rows, attention->q.cols);
    if (p->batch->cache.data)
        attend_cached(p, padded, *attention, qd_extend_cache(p, c.cached));
    else if (expand(p, attention, c.cached))
        p->ops->attend(padded, tape->log_sums, *attention);
    else
        return false;
    int64_t dim = p->sublayer->latent.value_dim;
    qd_mat mixed = qd_duplicate(p->device, qd_mat_cols(qd_reshaped(padded, spec.head_dim), 0, dim),
                                padded.type);
    mixed = qd_drop_unwanted(p, qd_reshaped(mixed, spec.heads * dim));
    return qd_project(p, OUT, mixed, p->sum);
}

/* Writes the gradients of the latent and the rotary key. d_k and d_v have a row for each head. */
static void expand_backward(const qd_sublayer_pass *p, compressed d, qd_mat d_k, qd_mat d_v) {
    qd_latent_spec spec = p->sublayer->latent;
    int32_t heads = p->sublayer->attention.heads;
    qd_mat d_up = p->tape->outputs[KEY_UP];
    qd_mat both = qd_reshaped(d_up, spec.plain_dim + spec.value_dim);
    p->ops->copy(qd_mat_cols(both, 0, spec.plain_dim), qd_mat_cols(d_k, 0, spec.plain_dim));
    p->ops->copy(qd_mat_cols(both, spec.plain_dim, spec.value_dim),
                 qd_mat_cols(d_v, 0, spec.value_dim));
    p->ops->mix(d.rotary, qd_mat_cols(d_k, spec.plain_dim, d.rotary.cols), NULL, NULL, heads,
                false);
    p->ops->copy(d.latent, qd_project_backward(p, KEY_UP, d_up, true));
}

static qd_mat backward(const qd_sublayer_pass *p, qd_mat d_out, bool wanted) {
    const qd_tape *tape = p->tape;
    qd_mat padded = tape->kept[PADDED];
    int64_t dim = tape->attention.head_dim, value_dim = p->sublayer->latent.value_dim;
    qd_mat d_padded = qd_zeros(p, padded.type, padded.rows, padded.cols), d_qkv[3];
    p->ops->copy(qd_mat_cols(qd_reshaped(d_padded, dim), 0, value_dim),
                 qd_reshaped(qd_project_backward(p, OUT, d_out, true), value_dim));
    for (int i = 0; i < 3; i++)
        d_qkv[i] = qd_work_matrix(p, padded.rows, padded.cols);
    p->ops->attend_backward(d_qkv[0], d_qkv[1], d_qkv[2], d_padded, padded, tape->log_sums,
                            tape->attention);
    qd_mat d_down = tape->outputs[DOWN];
    compressed d = split(p->sublayer, d_down), unnormed = split(p->sublayer, tape->kept[UNNORMED]);
    expand_backward(p, d, qd_reshaped(d_qkv[1], dim), qd_reshaped(d_qkv[2], dim));
    turn(p, d_qkv[0], d.rotary, QD_TURN_BACK);
    p->ops->norm_backward(d.latent, d.latent, unnormed.latent, qd_own_vector(p, LATENT_NORM),
                          d.latent.cols, epsilon, false);
    if (p->sublayer->linears[QUERY_UP])
        p->ops->norm_backward(d.query, qd_project_backward(p, QUERY_UP, d_qkv[0], true),
                              unnormed.query, qd_own_vector(p, QUERY_NORM), d.query.cols, epsilon,
                              false);
    else
        p->ops->copy(d.query, d_qkv[0]);
    return qd_project_backward(p, DOWN, d_down, wanted);
}

static const qd_sublayer_type type = {
    .name = "latent attention", .mixes_tokens = true, .forward = forward, .backward = backward};

static qd_tensor_spec *add_up(qd_builder *b, qd_sublayer *sublayer, int32_t slot, qd_names names,
                              int32_t head_dim) {
    const qd_tensor_spec *norm = sublayer->own[slot == QUERY_UP ? QUERY_NORM : LATENT_NORM];
    int64_t rows = (int64_t)sublayer->attention.heads * head_dim;
    return qd_add_linear(b, sublayer, slot,
                         (qd_tensor_spec){.label = slot == QUERY_UP ? "q_up" : "kv_up",
                                          .shape = {.rows = rows, .cols = norm->shape.rows},
                                          .parts = {{.names = names}},
                                          .norm = norm,
                                          .reads = QD_READS_LATENT,
                                          .head_dim = head_dim});
}

qd_sublayer *qd_add_latent_attention(qd_builder *b, qd_residual_config residual,
                                     qd_attention_spec attention, qd_latent_spec latent) {
    qd_sublayer *sublayer = qd_add_sublayer(b, &type, residual);
    sublayer->attention = attention;
    sublayer->latent = latent;
    sublayer->cache_width = latent.rank + rotary_dim(sublayer);
    qd_part query = {.names = {"self_attn.q_proj", "attn_q"},
                     .rows = (int64_t)attention.heads * attention.head_dim};
    if (latent.query_rank) {
        query = (qd_part){.names = {"self_attn.q_a_proj", "attn_q_a"}, .rows = latent.query_rank};
        sublayer->own[QUERY_NORM] = qd_add_norm(
            b, QD_INNER_NORM, (qd_names){"self_attn.q_a_layernorm", "attn_q_a_norm"}, query.rows);
    }
    sublayer->own[LATENT_NORM] = qd_add_norm(
        b, QD_INNER_NORM, (qd_names){"self_attn.kv_a_layernorm", "attn_kv_a_norm"}, latent.rank);
    qd_part cached = {.names = {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
                      .rows = sublayer->cache_width};
    qd_add_linear(b, sublayer, DOWN,
                  (qd_tensor_spec){
                      .label = "qkv_down", .shape.cols = b->arch->width, .parts = {query, cached}});
    if (latent.query_rank)
        add_up(b, sublayer, QUERY_UP, (qd_names){"self_attn.q_b_proj", "attn_q_b"},
               attention.head_dim);
    add_up(b, sublayer, KEY_UP, (qd_names){"self_attn.kv_b_proj", "attn_kv_b"},
           latent.plain_dim + latent.value_dim)
        ->gguf_form = QD_KEYS_AND_VALUES;
    qd_add_head_output(b, sublayer, OUT, (qd_names){"self_attn.o_proj", "attn_output"},
                       attention.heads, latent.value_dim);
    return sublayer;
}
