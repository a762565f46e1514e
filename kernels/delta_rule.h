/* The gated delta rule (arXiv:2412.06464). At each token, a head's state S goes through
 *
 *     S *= decay;  miss = v - S k;  S += strength miss k^T;  out = S q
 *
 * where decay = exp(-exp(log_rate) softplus(a + step_bias)) and strength = sigmoid(b).
 *
 * No row of S depends on another. Once the misses are known, nor does any column, and the same
 * holds for the gradient of S. So each sweep along a sequence works on lines, which are rows or
 * columns, and the backward pass needs no stored states. The file that includes this one defines
 * qd_line, with a number `carry`, and its operations. */
#pragma once

#include "kernels/backend.h"

/* The backward pass runs all but the first, in this order. */
typedef enum {
    QD_SWEEP_OUTPUTS,
    QD_SWEEP_VALUES,
    QD_SWEEP_GATES,
    QD_SWEEP_KEYS,
    QD_SWEEP_QUERIES,
} qd_sweep_kind;

typedef struct {
    qd_sweep_kind kind;
    qd_delta_rule rule;
    qd_mat out, d_out;
    qd_delta_gradients d; /* q and k start at 0 */
} qd_sweep;

QD_INLINE int32_t qd_key_heads(const qd_delta_rule *rule) {
    return (int32_t)rule->k.cols / rule->key_dim;
}

QD_INLINE int32_t qd_heads_per_key(const qd_delta_rule *rule) {
    return (int32_t)rule->gates.cols / 2 / qd_key_heads(rule);
}

QD_INLINE int32_t qd_head_of_key(const qd_delta_rule *rule, int32_t key_head, int32_t member) {
    return rule->tiled ? member * qd_key_heads(rule) + key_head
                       : key_head * qd_heads_per_key(rule) + member;
}

/* For each head. */
QD_INLINE int32_t qd_sweep_lines(const qd_sweep *s) {
    return s->kind < QD_SWEEP_GATES    ? s->rule.value_dim
           : s->kind == QD_SWEEP_GATES ? 1
                                       : s->rule.key_dim;
}

QD_INLINE int32_t qd_sweep_line_length(const qd_sweep *s) {
    return s->kind < QD_SWEEP_GATES ? s->rule.key_dim : s->rule.value_dim;
}

QD_INLINE int64_t qd_sweep_row(const qd_sweep *s, qd_span span, int32_t step) {
    bool forward = s->kind == QD_SWEEP_OUTPUTS || s->kind == QD_SWEEP_QUERIES;
    return span.first_query + (forward ? step : span.queries - 1 - step);
}

QD_INLINE float *qd_float_at(qd_mat m, int64_t row, int64_t col) {
    return (float *)m.data + row * m.stride + col;
}

/* NULL where nothing is remembered. */
QD_INLINE float *qd_line_memory(const qd_sweep *s, qd_span span, int64_t head, int32_t line) {
    const qd_delta_rule *rule = &s->rule;
    return rule->scan.memory.data ? qd_float_at(rule->scan.memory, span.sequence,
                                                (head * rule->value_dim + line) * rule->key_dim)
                                  : NULL;
}

QD_INLINE void qd_delta_factors(const qd_delta_rule *rule, int64_t row, int64_t head) {
    int64_t heads = rule->gates.cols / 2;
    const float *logits = qd_float_at(rule->gates, row, head);
    float *factors = qd_float_at(rule->factors, row, head);
    float step = logits[0] + rule->step_biases[head];
    factors[0] = qd_exp(-qd_exp(rule->log_rates[head]) * (step > 20 ? step : log1pf(expf(step))));
    factors[heads] = qd_sigmoid(logits[heads]);
}

/* One token of one head: where its keys and values start, and its factors. */
typedef struct {
    int64_t row, head, keys, values;
    float decay, strength;
} qd_delta_token;

QD_INLINE qd_delta_token qd_delta_token_at(const qd_delta_rule *rule, int64_t row, int64_t key_head,
                                           int64_t head) {
    const float *factors = qd_float_at(rule->factors, row, head);
    qd_delta_token t = {row,
                        head,
                        key_head * rule->key_dim,
                        head * rule->value_dim,
                        factors[0],
                        factors[rule->gates.cols / 2]};
    return t;
}

/* The line is row j of S. */
QD_DEVICE_INLINE void qd_step_outputs(qd_line *line, const qd_sweep *s, qd_delta_token t,
                                      int32_t j) {
    const qd_delta_rule *rule = &s->rule;
    const float *k = qd_float_at(rule->k, t.row, t.keys);
    float miss = *qd_float_at(rule->v, t.row, t.values + j) - t.decay * qd_line_dot(line, k);
    qd_line_blend(line, t.decay, k, t.strength * miss);
    qd_line_put(qd_float_at(s->out, t.row, t.values + j),
                qd_line_dot(line, qd_float_at(rule->q, t.row, t.keys)));
    if (rule->misses.data)
        qd_line_put(qd_float_at(rule->misses, t.row, t.values + j), miss);
}

/* Row j of S's gradient. d.v gets the gradient of strength * miss. */
QD_DEVICE_INLINE void qd_step_values(qd_line *line, const qd_sweep *s, qd_delta_token t,
                                     int32_t j) {
    const float *k = qd_float_at(s->rule.k, t.row, t.keys);
    qd_line_blend(line, 1, qd_float_at(s->rule.q, t.row, t.keys),
                  *qd_float_at(s->d_out, t.row, t.values + j));
    float d_update = qd_line_dot(line, k);
    qd_line_put(qd_float_at(s->d.v, t.row, t.values + j), d_update);
    qd_line_blend(line, t.decay, k, -t.decay * t.strength * d_update);
}

/* Finishes d.v. The gradient of log(decay) is the sum of d_out . out - d_v . v from here on. */
QD_DEVICE_INLINE void qd_step_gates(qd_line *line, const qd_sweep *s, qd_delta_token t) {
    const qd_delta_rule *rule = &s->rule;
    float *d_v = qd_float_at(s->d.v, t.row, t.values);
    float *d_logits = qd_float_at(s->d.gates, t.row, t.head);
    qd_line_blend(line, 0, d_v, t.strength);
    qd_line_store(line, d_v);
    qd_line_put(d_logits + rule->gates.cols / 2,
                (1 - t.strength) * qd_line_dot(line, qd_float_at(rule->misses, t.row, t.values)));
    line->carry -= qd_line_dot(line, qd_float_at(rule->v, t.row, t.values));
    qd_line_blend(line, 0, qd_float_at(s->d_out, t.row, t.values), 1);
    line->carry += qd_line_dot(line, qd_float_at(s->out, t.row, t.values));
    float step = *qd_float_at(rule->gates, t.row, t.head) + rule->step_biases[t.head];
    qd_line_put(d_logits, -line->carry * qd_exp(rule->log_rates[t.head]) * qd_sigmoid(step));
}

/* Column i of S's gradient. */
QD_DEVICE_INLINE void qd_step_keys(qd_line *line, const qd_sweep *s, qd_delta_token t, int32_t i) {
    const qd_delta_rule *rule = &s->rule;
    qd_line_blend(line, 1, qd_float_at(s->d_out, t.row, t.values),
                  *qd_float_at(rule->q, t.row, t.keys + i));
    qd_line_add(qd_float_at(s->d.k, t.row, t.keys + i),
                t.strength * qd_line_dot(line, qd_float_at(rule->misses, t.row, t.values)));
    qd_line_blend(line, t.decay, qd_float_at(s->d.v, t.row, t.values),
                  -t.decay * *qd_float_at(rule->k, t.row, t.keys + i));
}

/* Column i of S. */
QD_DEVICE_INLINE void qd_step_queries(qd_line *line, const qd_sweep *s, qd_delta_token t,
                                      int32_t i) {
    const qd_delta_rule *rule = &s->rule;
    qd_line_add(qd_float_at(s->d.k, t.row, t.keys + i),
                -t.decay * qd_line_dot(line, qd_float_at(s->d.v, t.row, t.values)));
    qd_line_blend(line, t.decay, qd_float_at(rule->misses, t.row, t.values),
                  t.strength * *qd_float_at(rule->k, t.row, t.keys + i));
    qd_line_add(qd_float_at(s->d.q, t.row, t.keys + i),
                qd_line_dot(line, qd_float_at(s->d_out, t.row, t.values)));
}

QD_DEVICE_INLINE void qd_sweep_step(qd_line *line, const qd_sweep *s, qd_delta_token t,
                                    int32_t index) {
    if (s->kind == QD_SWEEP_OUTPUTS)
        qd_step_outputs(line, s, t, index);
    else if (s->kind == QD_SWEEP_VALUES)
        qd_step_values(line, s, t, index);
    else if (s->kind == QD_SWEEP_GATES)
        qd_step_gates(line, s, t);
    else if (s->kind == QD_SWEEP_KEYS)
        qd_step_keys(line, s, t, index);
    else
        qd_step_queries(line, s, t, index);
}
