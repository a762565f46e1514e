/* The row-wise parts of a block. */
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

void qd_cpu_add_bias(qd_mat m, const float *bias) {
    QD_PARALLEL_ROWS(m)
    for (int64_t i = 0; i < m.rows; i++) {
        float *row = qd_row(m, i);
        for (int64_t j = 0; j < m.cols; j++)
            row[j] += bias[j];
    }
}

static float inverse_rms(const float *x, int64_t width, float epsilon) {
    return 1 / sqrtf(qd_dot(x, x, width) / (float)width + epsilon);
}

void qd_cpu_norm(qd_mat out, qd_mat in, const float *gain, int64_t width, float epsilon) {
    QD_PARALLEL_ROWS(in)
    for (int64_t i = 0; i < in.rows; i++)
        for (int64_t run = 0; run < in.cols; run += width) {
            const float *x = qd_row(in, i) + run;
            float *y = qd_row(out, i) + run, inverse = inverse_rms(x, width, epsilon);
#pragma omp simd
            for (int64_t j = 0; j < width; j++)
                y[j] = x[j] * inverse * gain[j];
        }
}

void qd_cpu_norm_backward(qd_mat d_in, qd_mat d_out, qd_mat in, const float *gain, int64_t width,
                          float epsilon, bool accumulate) {
    QD_PARALLEL_ROWS(in)
    for (int64_t i = 0; i < in.rows; i++)
        for (int64_t run = 0; run < in.cols; run += width) {
            const float *x = qd_row(in, i) + run, *dy = qd_row(d_out, i) + run;
            float *dx = qd_row(d_in, i) + run, *gained = qd_cpu_scratch(width);
            for (int64_t j = 0; j < width; j++)
                gained[j] = dy[j] * gain[j];
            float inverse = inverse_rms(x, width, epsilon);
            float along = qd_dot(gained, x, width) * inverse * inverse / (float)width;
            for (int64_t j = 0; j < width; j++)
                dx[j] = (accumulate ? dx[j] : 0) + inverse * (gained[j] - x[j] * along);
        }
}

void qd_cpu_rope(qd_mat m, int32_t head_dim, qd_mat table, const int32_t *positions, int flags) {
    int64_t half = table.cols / 2, start = flags & QD_TURN_LAST ? head_dim - table.cols : 0;
    float sign = flags & QD_TURN_BACK ? -1 : 1;
    QD_PARALLEL_ROWS(m)
    for (int64_t i = 0; i < m.rows; i++) {
        const float *cosines = qd_row(table, positions[i]), *sines = cosines + half;
        for (int64_t col = start; col < m.cols; col += head_dim) {
            float *part = qd_row(m, i) + col;
            if (flags & QD_TURN_ADJACENT)
                for (int64_t j = 0; j < half; j++)
                    qd_rotate(&part[2 * j], &part[2 * j + 1], cosines[j], sign * sines[j]);
            else
#pragma omp simd
                for (int64_t j = 0; j < half; j++)
                    qd_rotate(&part[j], &part[half + j], cosines[j], sign * sines[j]);
        }
    }
}

void qd_cpu_soft_cap(qd_mat logits, float limit) {
    QD_PARALLEL_ROWS(logits)
    for (int64_t i = 0; i < logits.rows; i++) {
        float *row = qd_row(logits, i);
#pragma omp simd
        for (int64_t j = 0; j < logits.cols; j++)
            row[j] = qd_soft_cap(row[j], limit);
    }
}

void qd_cpu_glu(qd_mat out, qd_mat gate_up, qd_activation activation) {
    QD_PARALLEL_ROWS(gate_up)
    for (int64_t i = 0; i < out.rows; i++) {
        const float *gate = qd_row(gate_up, i), *up = gate + out.cols;
        float *y = qd_row(out, i);
#pragma omp simd
        for (int64_t j = 0; j < out.cols; j++)
            y[j] = qd_glu(activation, gate[j], up[j]);
    }
}

void qd_cpu_glu_backward(qd_mat d_gate_up, qd_mat d_out, qd_mat gate_up, qd_activation activation) {
    QD_PARALLEL_ROWS(gate_up)
    for (int64_t i = 0; i < d_out.rows; i++) {
        const float *gate = qd_row(gate_up, i), *up = gate + d_out.cols, *dy = qd_row(d_out, i);
        float *d_gate = qd_row(d_gate_up, i), *d_up = d_gate + d_out.cols;
#pragma omp simd
        for (int64_t j = 0; j < d_out.cols; j++)
            qd_glu_backward(activation, gate[j], up[j], dy[j], &d_gate[j], &d_up[j]);
    }
}

void qd_cpu_route(int32_t *experts, float *shares, qd_mat logits, const float *bias,
                  qd_router router) {
    QD_PARALLEL_ROWS(logits)
    for (int64_t i = 0; i < logits.rows; i++)
        qd_route_row(experts + i * router.top_k, shares + i * router.top_k, qd_row(logits, i), bias,
                     (int32_t)logits.cols, router);
}
