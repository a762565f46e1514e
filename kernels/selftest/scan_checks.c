/* Checks of the operations that go along each sequence. Each runs its sequences whole, forward and
 * backward, and then goes on from its memory. */
#include "kernels/selftest/trial.h"

enum { SPANS = 3 };

typedef struct {
    int32_t queries[SPANS];
    int32_t key_heads, heads, key_dim, value_dim;
    bool tiled;
} scanning;

/* The memory's rows are in the other order. */
static qd_scan scan_of(qd_trial *t, const int32_t *queries, int32_t earlier, qd_mat memory) {
    qd_scan scan = {.span_count = SPANS, .memory = memory};
    qd_span spans[SPANS];
    for (int32_t i = 0, first = 0; i < SPANS; first += queries[i++]) {
        spans[i] = (qd_span){first, queries[i], first, earlier + queries[i], SPANS - 1 - i};
        scan.most_queries = QD_MAX(scan.most_queries, queries[i]);
    }
    scan.spans = qd_trial_structs(t, spans, SPANS, sizeof *spans);
    return scan;
}

static int64_t rows_of(const scanning *s) {
    return s->queries[0] + s->queries[1] + s->queries[2];
}

static void check_convolution(qd_trial *t, const void *settings) {
    enum { TAPS = 4 };
    const scanning *s = settings;
    qd_type work = t->ops->work_type;
    int64_t rows = rows_of(s), cols = (int64_t)s->heads * s->value_dim;
    qd_convolution c = {.in = qd_trial_normal(t, work, rows, cols, 1),
                        .taps = qd_trial_normal(t, work, cols, TAPS, 1)};
    qd_mat memory = qd_trial_output(t, QD_F32, SPANS, (TAPS - 1) * cols);
    for (int32_t earlier = 0; earlier < 2; earlier++) {
        qd_mat out = qd_trial_output(t, QD_F32, rows, cols);
        c.scan = scan_of(t, s->queries, earlier, memory);
        t->ops->convolve(out, c);
        qd_trial_keep(t, "out", out, QD_AS_F32);
        qd_trial_keep(t, "memory", memory, QD_EXACTLY);
    }
    qd_mat d_in = qd_trial_output(t, work, rows, cols);
    c.scan = scan_of(t, s->queries, 0, (qd_mat){0});
    t->ops->convolve_backward(d_in, qd_trial_normal(t, QD_F32, rows, cols, 1), c);
    qd_trial_keep(t, "d_in", d_in, QD_AS_BF16);
}

static qd_mat output_like(qd_trial *t, qd_mat m) {
    return qd_trial_output(t, QD_F32, m.rows, m.cols);
}

static qd_delta_rule rule_of(qd_trial *t, const scanning *s) {
    int64_t rows = rows_of(s), keys = (int64_t)s->key_heads * s->key_dim;
    qd_delta_rule rule = {.key_dim = s->key_dim, .value_dim = s->value_dim, .tiled = s->tiled};
    rule.q = qd_trial_normal(t, QD_F32, rows, keys, 1);
    rule.k = qd_trial_normal(t, QD_F32, rows, keys, 1 / sqrtf((float)s->key_dim));
    rule.v = qd_trial_normal(t, QD_F32, rows, (int64_t)s->heads * s->value_dim, 1);
    rule.gates = qd_trial_normal(t, QD_F32, rows, 2 * (int64_t)s->heads, 1);
    rule.log_rates = qd_trial_uniform(t, QD_F32, 1, s->heads, -3, 0).data;
    rule.step_biases = qd_trial_uniform(t, QD_F32, 1, s->heads, -1, 1).data;
    rule.factors = output_like(t, rule.gates);
    rule.misses = output_like(t, rule.v);
    return rule;
}

static void check_delta_rule(qd_trial *t, const void *settings) {
    const scanning *s = settings;
    qd_delta_rule rule = rule_of(t, s);
    qd_mat out = output_like(t, rule.v);
    rule.scan = scan_of(t, s->queries, 0, (qd_mat){0});
    t->ops->delta_rule(out, rule);
    qd_trial_keep(t, "out", out, QD_AS_F32);
    qd_delta_gradients d = {output_like(t, rule.q), output_like(t, rule.k), output_like(t, rule.v),
                            output_like(t, rule.gates)};
    t->ops->delta_rule_backward(d, qd_trial_normal(t, QD_F32, out.rows, out.cols, 1), out, rule);
    qd_trial_keep(t, "d_q", d.q, QD_AS_F32);
    qd_trial_keep(t, "d_k", d.k, QD_AS_F32);
    qd_trial_keep(t, "d_v", d.v, QD_AS_F32);
    qd_trial_keep(t, "d_gates", d.gates, QD_AS_F32);
    qd_mat memory = qd_trial_output(t, QD_F32, SPANS, out.cols * s->key_dim);
    rule.misses = (qd_mat){0};
    for (int32_t earlier = 0; earlier < 2; earlier++) {
        rule.scan = scan_of(t, s->queries, earlier, memory);
        t->ops->delta_rule(out, rule);
    }
    qd_trial_keep(t, "out from memory", out, QD_AS_F32);
    qd_trial_keep(t, "memory", memory, QD_AS_F32);
}

const qd_check qd_scan_checks[] = {
    {"convolve", QD_QUICK, check_convolution, &(scanning){{9, 1, 2}, .heads = 3, .value_dim = 7}},
    {"convolve: 1024 wide", QD_FULL, check_convolution,
     &(scanning){{5, 3, 4}, .heads = 8, .value_dim = 128}},
    {"delta_rule", QD_QUICK, check_delta_rule, &(scanning){{5, 1, 2}, 2, 4, 6, 5}},
    {"delta_rule: tiled heads", QD_FULL, check_delta_rule,
     &(scanning){{3, 1, 2}, 2, 4, 4, 4, true}},
    {"delta_rule: heads of 40", QD_FULL, check_delta_rule, &(scanning){{3, 1, 1}, 1, 1, 40, 33}},
    {NULL},
};
