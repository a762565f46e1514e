/* The operations that go along each sequence. */
#include "kernels/convolution.h"
#include "kernels/cuda/line.cuh"

#include <initializer_list>

namespace {

struct qd_line : gpu::Line<QD_MAX_DELTA_DIM> {
    float carry;
};

QD_DEVICE float qd_line_dot(qd_line *line, const float *x) {
    return line->dot(x);
}

QD_DEVICE void qd_line_blend(qd_line *line, float own, const float *x, float other) {
    line->blend(own, x, other);
}

QD_DEVICE void qd_line_store(qd_line *line, float *to) {
    line->write(to, 1);
}

QD_DEVICE void qd_line_put(float *to, float value) {
    if (gpu::lane_of_line() == 0)
        *to = value;
}

QD_DEVICE void qd_line_add(float *to, float value) {
    if (gpu::lane_of_line() == 0)
        *to += value;
}

} // namespace

#include "kernels/delta_rule.h"

namespace gpu {
namespace {

template <class F> struct QueryOfCell {
    qd_scan scan;
    F f;

    QD_DEVICE void operator()(int64_t row, int64_t col) const {
        qd_span span = scan.spans[row / scan.most_queries];
        if (row % scan.most_queries < span.queries)
            f(span, row % scan.most_queries, col);
    }
};

/* Runs f(span, at, col) on the device. */
template <class F> void each_query(qd_scan scan, int64_t cols, F f) {
    each_cell((int64_t)scan.span_count * scan.most_queries, cols, QueryOfCell<F>{scan, f});
}

/* A warp takes the same line of each head that reads one key head. */
void sweep(qd_sweep s) {
    int32_t lines = qd_sweep_lines(&s), key_heads = qd_key_heads(&s.rule);
    each_warp((int64_t)s.rule.scan.span_count * key_heads * lines, [=] __device__(int64_t task) {
        int32_t index = (int32_t)(task % lines), key_head = (int32_t)(task / lines % key_heads);
        qd_span span = s.rule.scan.spans[task / lines / key_heads];
        for (int32_t member = 0; member < qd_heads_per_key(&s.rule); member++) {
            int32_t head = qd_head_of_key(&s.rule, key_head, member);
            float *memory = qd_line_memory(&s, span, head, index);
            qd_line line = {{qd_sweep_line_length(&s)}, 0};
            if (span.keys > span.queries)
                line.blend(0, memory, 1);
            for (int32_t step = 0; step < span.queries; step++)
                qd_sweep_step(
                    &line, &s,
                    qd_delta_token_at(&s.rule, qd_sweep_row(&s, span, step), key_head, head),
                    index);
            if (memory)
                line.write(memory, 1);
        }
    });
}

} // namespace

void convolve(qd_mat out, qd_convolution c) {
    each_query(c.scan, out.cols, [=] __device__(qd_span span, int64_t at, int64_t col) {
        row_of<float>(out, span.first_query + at)[col] =
            qd_glu(QD_SILU, qd_convolved(&c, span, at, col), 1);
    });
    each_cell(
        c.scan.memory.data ? c.scan.span_count : 0, out.cols,
        [=] __device__(int64_t i, int64_t col) { qd_remember_inputs(&c, c.scan.spans[i], col); });
}

void convolve_backward(qd_mat d_in, qd_mat d_out, qd_convolution c) {
    each_query(c.scan, d_in.cols, [=] __device__(qd_span span, int64_t at, int64_t col) {
        qd_activation_gradient(d_out, &c, span, at, col);
    });
    each_query(c.scan, d_in.cols, [=] __device__(qd_span span, int64_t at, int64_t col) {
        row_of<uint16_t>(d_in, span.first_query + at)[col] =
            qd_bf16_narrow(qd_input_gradient(d_out, &c, span, at, col));
    });
}

void delta_rule(qd_mat out, qd_delta_rule rule) {
    each_cell(rule.gates.rows, rule.gates.cols / 2,
              [=] __device__(int64_t row, int64_t head) { qd_delta_factors(&rule, row, head); });
    sweep({QD_SWEEP_OUTPUTS, rule, out, {}, {}});
}

void delta_rule_backward(qd_delta_gradients d, qd_mat d_out, qd_mat out, qd_delta_rule rule) {
    zero(d.q);
    zero(d.k);
    for (qd_sweep_kind kind : {QD_SWEEP_VALUES, QD_SWEEP_GATES, QD_SWEEP_KEYS, QD_SWEEP_QUERIES})
        sweep({kind, rule, out, d_out, d});
}

} // namespace gpu
