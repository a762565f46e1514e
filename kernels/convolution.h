/* One value of a qd_convolution at a time. `at` counts a span's queries. */
#pragma once

#include "kernels/backend.h"

QD_INLINE float *qd_remembered(const qd_convolution *c, qd_span span, int64_t row, int64_t col) {
    return (float *)qd_mat_at(c->scan.memory, span.sequence, row * c->in.cols + col);
}

/* `at` may lie up to taps - 1 before the first. */
QD_INLINE float qd_convolved_input(const qd_convolution *c, qd_span span, int64_t at, int64_t col) {
    if (at >= 0)
        return qd_load(c->in.data, c->in.type, (span.first_query + at) * c->in.stride + col);
    return span.keys > span.queries ? *qd_remembered(c, span, c->taps.cols - 1 + at, col) : 0;
}

QD_INLINE float qd_tap(const qd_convolution *c, int64_t col, int64_t lag) {
    return qd_load(c->taps.data, c->taps.type, col * c->taps.stride + c->taps.cols - 1 - lag);
}

/* Before SiLU. */
QD_INLINE float qd_convolved(const qd_convolution *c, qd_span span, int64_t at, int64_t col) {
    float sum = 0;
    for (int64_t lag = c->taps.cols - 1; lag >= 0; lag--)
        sum += qd_tap(c, col, lag) * qd_convolved_input(c, span, at - lag, col);
    return sum;
}

/* Once all the span's outputs are made. */
QD_INLINE void qd_remember_inputs(const qd_convolution *c, qd_span span, int64_t col) {
    for (int64_t row = 0, count = c->taps.cols - 1; row < count; row++)
        *qd_remembered(c, span, row, col) =
            qd_convolved_input(c, span, span.queries - count + row, col);
}

/* Takes d_out back through SiLU, in place. */
QD_INLINE void qd_activation_gradient(qd_mat d_out, const qd_convolution *c, qd_span span,
                                      int64_t at, int64_t col) {
    float *d = (float *)qd_mat_at(d_out, span.first_query + at, col), d_sum, unused;
    qd_glu_backward(QD_SILU, qd_convolved(c, span, at, col), 1, *d, &d_sum, &unused);
    *d = d_sum;
}

/* Once that is done for the whole span. */
QD_INLINE float qd_input_gradient(qd_mat d_out, const qd_convolution *c, qd_span span, int64_t at,
                                  int64_t col) {
    float sum = 0;
    for (int64_t lag = 0; lag < c->taps.cols && at + lag < span.queries; lag++)
        sum += qd_tap(c, col, lag) * *(float *)qd_mat_at(d_out, span.first_query + at + lag, col);
    return sum;
}
