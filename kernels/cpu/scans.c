/* The operations that go along each sequence. */
#include "kernels/convolution.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

#define EACH_QUERY(scan, span, at)                                                                 \
    QD_PRAGMA(omp parallel for collapse(2))                                                        \
    for (const qd_span *(span) = (scan).spans; (span) < (scan).spans + (scan).span_count;          \
         (span)++)                                                                                 \
        for (int32_t(at) = 0; (at) < (scan).most_queries; (at)++)                                  \
            if ((at) < (span)->queries)

void qd_cpu_convolve(qd_mat out, qd_convolution c) {
    EACH_QUERY(c.scan, span, at) {
        float *y = qd_row(out, span->first_query + at);
        for (int64_t j = 0; j < out.cols; j++)
            y[j] = qd_convolved(&c, *span, at, j);
#pragma omp simd
        for (int64_t j = 0; j < out.cols; j++)
            y[j] = qd_glu(QD_SILU, y[j], 1);
    }
    for (int32_t i = 0; c.scan.memory.data && i < c.scan.span_count; i++)
        for (int64_t j = 0; j < out.cols; j++)
            qd_remember_inputs(&c, c.scan.spans[i], j);
}

void qd_cpu_convolve_backward(qd_mat d_in, qd_mat d_out, qd_convolution c) {
    EACH_QUERY(c.scan, span, at) {
        for (int64_t j = 0; j < d_in.cols; j++)
            qd_activation_gradient(d_out, &c, *span, at, j);
    }
    EACH_QUERY(c.scan, span, at) {
        for (int64_t j = 0; j < d_in.cols; j++)
            qd_row(d_in, span->first_query + at)[j] = qd_input_gradient(d_out, &c, *span, at, j);
    }
}

typedef struct {
    float *values;
    int32_t length;
    float carry;
} qd_line;

QD_INLINE float qd_line_dot(const qd_line *line, const float *x) {
    return qd_dot(line->values, x, line->length);
}

QD_INLINE void qd_line_blend(qd_line *line, float own, const float *x, float other) {
    float *values = line->values;
#pragma omp simd
    for (int32_t i = 0; i < line->length; i++)
        values[i] = own * values[i] + other * x[i];
}

QD_INLINE void qd_line_store(const qd_line *line, float *to) {
    memcpy(to, line->values, (size_t)line->length * 4);
}

QD_INLINE void qd_line_put(float *to, float value) {
    *to = value;
}

QD_INLINE void qd_line_add(float *to, float value) {
    *to += value;
}

#include "kernels/delta_rule.h"

/* All of a head's lines take each token together, so that it is read once. */
static void sweep_head(const qd_sweep *s, qd_span span, int32_t key_head, int32_t head) {
    int32_t count = qd_sweep_lines(s), length = qd_sweep_line_length(s);
    float *memory = qd_line_memory(s, span, head, 0);
    float *values = memory ? memory : qd_cpu_scratch((int64_t)count * length);
    if (span.keys == span.queries)
        memset(values, 0, (size_t)count * (size_t)length * 4);
    qd_line line = {.length = length};
    for (int32_t step = 0; step < span.queries; step++) {
        qd_delta_token t = qd_delta_token_at(&s->rule, qd_sweep_row(s, span, step), key_head, head);
        for (int32_t i = 0; i < count; i++) {
            line.values = values + (int64_t)i * length;
            qd_sweep_step(&line, s, t, i);
        }
    }
}

static void sweep(qd_sweep s) {
    int32_t key_heads = qd_key_heads(&s.rule);
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (int32_t i = 0; i < s.rule.scan.span_count; i++)
        for (int32_t key_head = 0; key_head < key_heads; key_head++)
            for (int32_t member = 0; member < qd_heads_per_key(&s.rule); member++)
                sweep_head(&s, s.rule.scan.spans[i], key_head,
                           qd_head_of_key(&s.rule, key_head, member));
}

void qd_cpu_delta_rule(qd_mat out, qd_delta_rule rule) {
    QD_PARALLEL_ROWS(rule.gates)
    for (int64_t row = 0; row < rule.gates.rows; row++)
        for (int64_t head = 0; head < rule.gates.cols / 2; head++)
            qd_delta_factors(&rule, row, head);
    sweep((qd_sweep){.kind = QD_SWEEP_OUTPUTS, .rule = rule, .out = out});
}

void qd_cpu_delta_rule_backward(qd_delta_gradients d, qd_mat d_out, qd_mat out,
                                qd_delta_rule rule) {
    qd_cpu_zero(d.q);
    qd_cpu_zero(d.k);
    for (qd_sweep_kind kind = QD_SWEEP_VALUES; kind <= QD_SWEEP_QUERIES; kind++)
        sweep((qd_sweep){.kind = kind, .rule = rule, .out = out, .d_out = d_out, .d = d});
}
