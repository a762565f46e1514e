/* Checks of a transformer block's operations, forward and backward. */
#include "kernels/selftest/trial.h"

typedef struct {
    int64_t rows, cols, depth;
} product;

static qd_mat operand(qd_trial *t, int64_t rows, int64_t cols, bool transposed) {
    return qd_trial_normal(t, t->ops->work_type, transposed ? cols : rows, transposed ? rows : cols,
                           1);
}

static void check_matmul(qd_trial *t, const void *settings) {
    const product *s = settings;
    for (int flags = 0; flags < 2 * QD_ACCUMULATE; flags++) {
        qd_mat a = operand(t, s->rows, s->depth, flags & QD_TRANSPOSE_A);
        qd_mat b = operand(t, s->depth, s->cols, flags & QD_TRANSPOSE_B);
        for (int work = 0; work < 2; work++) {
            qd_type type = work ? t->ops->work_type : QD_F32;
            qd_mat c = flags & QD_ACCUMULATE ? qd_trial_normal(t, type, s->rows, s->cols, 4)
                                             : qd_trial_output(t, type, s->rows, s->cols);
            t->ops->matmul(c, a, b, flags);
            /* A library may round the product before it adds it. */
            qd_trial_keep(t, "c", c, work ? (qd_tolerance){0.02, 0} : QD_AS_F32);
        }
    }
}

static void check_approximate(qd_trial *t, const void *settings) {
    const product *s = settings;
    for (int flags = 0; flags < 2 * QD_ACCUMULATE; flags++) {
        qd_mat c = qd_trial_uniform(t, QD_F32, s->rows, s->cols, -4, 4);
        qd_mat a = operand(t, s->rows, s->depth, flags & QD_TRANSPOSE_A);
        t->ops->matmul(c, a, operand(t, s->depth, s->cols, flags & QD_TRANSPOSE_B),
                       flags | QD_APPROXIMATE);
        qd_trial_keep(t, "c", c, QD_AS_BF16);
    }
}

static void multiply_triangle(qd_trial *t, const product *s, int flags) {
    qd_mat c = qd_trial_uniform(t, QD_F32, s->rows, s->rows, -4, 4);
    qd_mat a = operand(t, s->rows, s->depth, flags & QD_TRANSPOSE_A);
    t->ops->matmul(c, a, operand(t, s->depth, s->rows, flags & QD_TRANSPOSE_B),
                   flags | QD_UPPER | QD_APPROXIMATE);
    qd_trial_keep_upper(t, "c", c, QD_AS_BF16);
}

static void check_triangle(qd_trial *t, const void *settings) {
    for (int flags = 0; flags < 2 * QD_ACCUMULATE; flags++)
        multiply_triangle(t, settings, flags);
}

/* Each flag both ways, for a size at which all their combinations would take long. */
static void check_large_triangle(qd_trial *t, const void *settings) {
    multiply_triangle(t, settings, QD_TRANSPOSE_A | QD_ACCUMULATE);
    multiply_triangle(t, settings, QD_TRANSPOSE_B);
}

typedef struct {
    int64_t rows, runs, width;
} runs;

static void check_norm(qd_trial *t, const void *settings) {
    const runs *s = settings;
    int64_t cols = s->runs * s->width;
    const float *gain = qd_trial_uniform(t, QD_F32, 1, s->width, 0.5F, 2).data;
    for (int work = 0; work < 2; work++) {
        qd_type type = work ? t->ops->work_type : QD_F32;
        qd_tolerance tolerance = work ? QD_AS_BF16 : QD_AS_F32;
        qd_mat in = qd_trial_normal(t, type, s->rows, cols, 0.5F);
        qd_mat d_out = qd_trial_normal(t, type, s->rows, cols, 1);
        qd_mat d_in = qd_trial_normal(t, QD_F32, s->rows, cols, 1);
        qd_mat out = qd_trial_output(t, t->ops->work_type, s->rows, cols);
        t->ops->norm_backward(d_in, d_out, in, gain, s->width, 0.01F, true);
        qd_trial_keep(t, "d_in", d_in, QD_AS_F32);
        t->ops->norm_backward(d_out, d_out, in, gain, s->width, 0.01F, false);
        qd_trial_keep(t, "d_in in place", d_out, tolerance);
        t->ops->norm(out, in, gain, s->width, 0.01F);
        qd_trial_keep(t, "out", out, QD_AS_BF16);
        t->ops->norm(in, in, gain, s->width, 0.01F);
        qd_trial_keep(t, "out in place", in, tolerance);
    }
}

typedef struct {
    int64_t rows, heads;
    int32_t head_dim, rotary_dim;
} rotating;

static void check_rope(qd_trial *t, const void *settings) {
    const rotating *s = settings;
    qd_mat table = qd_trial_uniform(t, QD_F32, 9, s->rotary_dim, -1, 1);
    const int32_t *positions = qd_trial_integers(t, QD_I32, 1, s->rows, 0, 8).data;
    for (int flags = 0; flags < 2 * QD_TURN_LAST; flags++) {
        qd_mat m = qd_trial_normal(t, t->ops->work_type, s->rows, s->heads * s->head_dim, 1);
        t->ops->rope(m, s->head_dim, table, positions, flags);
        qd_trial_keep(t, flags & QD_TURN_BACK ? "turned back" : "turned", m, QD_AS_BF16);
    }
}

typedef struct {
    int64_t rows, cols;
    qd_activation activation;
} gated;

static void check_glu(qd_trial *t, const void *settings) {
    const gated *s = settings;
    qd_type work = t->ops->work_type;
    qd_mat gate_up = qd_trial_normal(t, work, s->rows, 2 * s->cols, 3);
    qd_mat out = qd_trial_output(t, work, s->rows, s->cols);
    t->ops->glu(out, gate_up, s->activation);
    qd_trial_keep(t, "out", out, QD_AS_BF16);
    qd_mat d_out = qd_trial_normal(t, work, s->rows, s->cols, 1);
    t->ops->glu_backward(gate_up, d_out, gate_up, s->activation);
    qd_trial_keep(t, "d_gate_up", gate_up, QD_AS_BF16);
}

static void check_soft_cap(qd_trial *t, const void *settings) {
    const qd_trial_sizes *s = settings;
    qd_mat logits = qd_trial_normal(t, QD_F32, s->rows, s->cols, 40);
    t->ops->soft_cap(logits, 30);
    qd_trial_keep(t, "logits", logits, QD_AS_F32);
}

enum { MOST_SPANS = 3 };

typedef struct {
    int32_t heads, kv_heads, head_dim;
    int32_t queries[MOST_SPANS]; /* 0 ends the spans */
    qd_mask mask;
    int32_t cached; /* keys before each span's queries; with none, the backward pass runs too */
    float scale;    /* 0: the usual one */
} attending;

static qd_attention attention_inputs(qd_trial *t, const attending *s) {
    qd_attention attention = {.head_dim = s->head_dim, .mask = s->mask};
    attention.scale = s->scale > 0 ? s->scale : 1 / sqrtf((float)s->head_dim);
    qd_span spans[MOST_SPANS];
    int32_t queries = 0, keys = 0;
    for (int i = 0; i < MOST_SPANS && s->queries[i]; i++) {
        spans[i] = (qd_span){queries, s->queries[i], keys, s->cached + s->queries[i]};
        queries += spans[i].queries;
        keys += spans[i].keys;
        attention.most_queries = QD_MAX(attention.most_queries, spans[i].queries);
        attention.most_keys = QD_MAX(attention.most_keys, spans[i].keys);
        attention.span_count++;
    }
    qd_type work = t->ops->work_type;
    attention.spans = qd_trial_structs(t, spans, attention.span_count, sizeof *spans);
    attention.q = qd_trial_normal(t, work, queries, (int64_t)s->heads * s->head_dim, 1);
    attention.k = qd_trial_normal(t, work, keys, (int64_t)s->kv_heads * s->head_dim, 1);
    attention.v = qd_trial_normal(t, work, keys, (int64_t)s->kv_heads * s->head_dim, 1);
    return attention;
}

static qd_mat output_like(qd_trial *t, qd_mat m) {
    return qd_trial_output(t, m.type, m.rows, m.cols);
}

static void check_attention(qd_trial *t, const void *settings) {
    const attending *s = settings;
    qd_attention attention = attention_inputs(t, s);
    qd_mat out = output_like(t, attention.q), log_sums = {0};
    if (!s->cached)
        log_sums = qd_trial_output(t, QD_F32, out.rows, s->heads);
    t->ops->attend(out, log_sums, attention);
    qd_trial_keep(t, "out", out, QD_AS_BF16_CHAIN);
    if (s->cached)
        return;
    qd_trial_keep(t, "log_sums", log_sums, QD_AS_F32);
    qd_mat d_q = output_like(t, attention.q), d_k = output_like(t, attention.k);
    qd_mat d_v = output_like(t, attention.v);
    qd_mat d_out = qd_trial_normal(t, out.type, out.rows, out.cols, 1);
    t->ops->attend_backward(d_q, d_k, d_v, d_out, out, log_sums, attention);
    qd_trial_keep(t, "d_q", d_q, QD_AS_BF16_GRADIENT);
    qd_trial_keep(t, "d_k", d_k, QD_AS_BF16_GRADIENT);
    qd_trial_keep(t, "d_v", d_v, QD_AS_BF16_GRADIENT);
}

typedef struct {
    int64_t rows, experts;
    qd_router router;
} routing;

/* With whole logits and biases, two ranks either tie or differ by far more than their errors. */
static void check_route(qd_trial *t, const void *settings) {
    const routing *s = settings;
    for (int biased = 0; biased < 2; biased++) {
        qd_mat experts = qd_trial_output(t, QD_I32, 1, s->rows * s->router.top_k);
        qd_mat shares = qd_trial_output(t, QD_F32, 1, experts.cols);
        const float *bias = biased ? qd_trial_integers(t, QD_F32, 1, s->experts, 0, 1).data : NULL;
        t->ops->route(experts.data, shares.data,
                      qd_trial_integers(t, QD_F32, s->rows, s->experts, -2, 2), bias, s->router);
        qd_trial_keep(t, "experts", experts, QD_EXACTLY);
        qd_trial_keep(t, "shares", shares, QD_AS_F32);
    }
}

/* Sums of two ranks nearly tie too often with whole logits, so these are fractions. */
static void check_grouped_route(qd_trial *t, const void *settings) {
    const routing *s = settings;
    qd_mat experts = qd_trial_output(t, QD_I32, 1, s->rows * s->router.top_k);
    qd_mat shares = qd_trial_output(t, QD_F32, 1, experts.cols);
    const float *bias = qd_trial_uniform(t, QD_F32, 1, s->experts, -1, 0).data;
    t->ops->route(experts.data, shares.data, qd_trial_normal(t, QD_F32, s->rows, s->experts, 1),
                  bias, s->router);
    qd_trial_keep(t, "experts", experts, QD_EXACTLY);
    qd_trial_keep(t, "shares", shares, QD_AS_F32);
}

const qd_check qd_network_checks[] = {
    {"matmul", QD_QUICK, check_matmul, &(product){13, 21, 37}},
    {"matmul: no rows", QD_QUICK, check_matmul, &(product){0, 8, 8}},
    {"matmul: nothing to sum", QD_QUICK, check_matmul, &(product){8, 8, 0}},
    {"matmul: one row", QD_FULL, check_matmul, &(product){1, 40, 64}},
    {"matmul: whole tiles", QD_FULL, check_matmul, &(product){128, 256, 64}},
    {"matmul: approximate", QD_FULL, check_approximate, &(product){53, 75, 1101}},
    {"matmul: a triangle", QD_QUICK, check_triangle, &(product){21, 21, 37}},
    {"matmul: a wide triangle", QD_FULL, check_triangle, &(product){530, 530, 8}},
    {"matmul: a triangle in strips", QD_FULL, check_large_triangle, &(product){2060, 2060, 8}},
    {"matmul: long sums", QD_FULL, check_matmul, &(product){16, 24, 4096}},
    {"norm: heads", QD_QUICK, check_norm, &(runs){7, 3, 22}},
    {"norm: rows", QD_QUICK, check_norm, &(runs){3, 1, 1100}},
    {"norm: 4096 wide", QD_FULL, check_norm, &(runs){5, 1, 4096}},
    {"norm: heads of 128", QD_FULL, check_norm, &(runs){5, 7, 128}},
    {"norm: no rows", QD_QUICK, check_norm, &(runs){0, 1, 8}},
    {"rope", QD_QUICK, check_rope, &(rotating){7, 3, 22, 22}},
    {"rope: part of each head", QD_QUICK, check_rope, &(rotating){7, 3, 22, 10}},
    {"rope: 32 heads of 128", QD_FULL, check_rope, &(rotating){5, 32, 128, 128}},
    {"rope: 96 of 128", QD_FULL, check_rope, &(rotating){5, 24, 128, 96}},
    {"rope: no rows", QD_QUICK, check_rope, &(rotating){0, 1, 8, 8}},
    {"glu: SiLU", QD_QUICK, check_glu, &(gated){7, 37, QD_SILU}},
    {"glu: GELU", QD_QUICK, check_glu, &(gated){7, 37, QD_GELU_TANH}},
    {"glu: sigmoid", QD_QUICK, check_glu, &(gated){7, 37, QD_SIGMOID}},
    {"soft_cap", QD_QUICK, check_soft_cap, &(qd_trial_sizes){5, 1027}},
    {"glu: SiLU, 12288 wide", QD_FULL, check_glu, &(gated){3, 12288, QD_SILU}},
    {"glu: GELU, 6912 wide", QD_FULL, check_glu, &(gated){3, 6912, QD_GELU_TANH}},
    {"glu: no rows", QD_QUICK, check_glu, &(gated){0, 8, QD_SILU}},
    {"route: softmax", QD_QUICK, check_route, &(routing){9, 7, {2, false, false, 1, 1}}},
    {"route: sigmoids", QD_QUICK, check_route, &(routing){9, 7, {3, true, true, 2.5F, 2}}},
    {"route: 8 of 64", QD_FULL, check_route, &(routing){300, 64, {8, false, true, 1, 0.5F}}},
    {"route: 2 of 4 groups", QD_QUICK, check_grouped_route,
     &(routing){9, 12, {3, true, true, 2.5F, 1, .groups = 4, .top_groups = 2}}},
    {"route: no rows", QD_QUICK, check_route, &(routing){0, 4, {2, false, false, 1, 1}}},
    {"attend: heads of 32, shared keys", QD_QUICK, check_attention,
     &(attending){4, 2, 32, {70, 1, 17}}},
    {"attend: heads of 64, causal", QD_QUICK, check_attention,
     &(attending){1, 1, 64, {70, 5}, {true}}},
    {"attend: heads of 128", QD_QUICK, check_attention, &(attending){1, 1, 128, {67}}},
    {"attend: heads of 128, long", QD_FULL, check_attention, &(attending){2, 1, 128, {256, 130}}},
    {"attend: heads of 22, window", QD_FULL, check_attention,
     &(attending){2, 2, 22, {200, 30}, {true, 40}}},
    {"attend: heads of 2", QD_FULL, check_attention, &(attending){3, 1, 2, {40}}},
    {"attend: heads of 80", QD_FULL, check_attention, &(attending){2, 1, 80, {64}, {true}}},
    {"attend: heads of 130", QD_FULL, check_attention, &(attending){2, 2, 130, {35}}},
    {"attend: heads of 256", QD_FULL, check_attention, &(attending){2, 1, 256, {70}}},
    {"attend: heads of 512", QD_QUICK, check_attention, &(attending){2, 1, 512, {9, 2}, {true}}},
    {"attend: heads of 258, window", QD_FULL, check_attention,
     &(attending){4, 2, 258, {12}, {true, 5}}},
    {"attend: heads of 512, cached keys", QD_FULL, check_attention,
     &(attending){2, 1, 512, {3, 1}, {true}, 20}},
    {"attend: a scale of 1 / 64", QD_QUICK, check_attention,
     &(attending){2, 1, 64, {20, 5}, {true}, .scale = 1.0F / 64}},
    {"attend: cached keys, a scale of 1", QD_FULL, check_attention,
     &(attending){2, 1, 32, {3, 1}, {true}, 90, .scale = 1}},
    {"attend: cached keys", QD_QUICK, check_attention, &(attending){2, 1, 32, {3, 1}, {true}, 90}},
    {"attend: cached keys, window", QD_FULL, check_attention,
     &(attending){2, 1, 64, {70, 1}, {true, 7}, 100}},
    {"attend: cached keys, no mask", QD_FULL, check_attention,
     &(attending){2, 2, 32, {9, 65}, {false}, 60}},
    {"attend: blocks of 4", QD_QUICK, check_attention,
     &(attending){2, 1, 32, {70, 3}, {true, .block = 4}}},
    {"attend: blocks of 24 from the end", QD_FULL, check_attention,
     &(attending){2, 1, 32, {150, 17}, {true, .block = 24, .from_end = true}}},
    {"attend: an open last block, window", QD_FULL, check_attention,
     &(attending){2, 1, 32, {170, 17}, {true, 9, 100, .from_end = true, .last_only = true}}},
    {"attend: cached keys, blocks of 32", QD_FULL, check_attention,
     &(attending){2, 1, 32, {64, 32}, {true, .block = 32}, 96}},
    {"attend: no rows", QD_QUICK, check_attention, &(attending){2, 1, 32}},
    {NULL},
};
