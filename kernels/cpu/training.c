/* Statistics, the loss and the optimizer. */
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

/* A maximum does not depend on its order, so each thread takes whole rows. */
void qd_cpu_column_absmax(float *most, qd_mat m) {
#pragma omp parallel if (m.rows * m.cols > 16384)
    {
        float *restrict own = memset(qd_cpu_scratch(m.cols + 1), 0, (size_t)m.cols * 4);
#pragma omp for nowait
        for (int64_t i = 0; i < m.rows; i++) {
            const float *row = qd_row(m, i);
            for (int64_t j = 0; j < m.cols; j++)
                own[j] = QD_MAX(own[j], fabsf(row[j]));
        }
#pragma omp critical
        for (int64_t j = 0; j < m.cols; j++)
            most[j] = QD_MAX(most[j], own[j]);
    }
}

void qd_cpu_row_dots(float *dots, qd_mat a, qd_mat b) {
    QD_PARALLEL_ROWS(a)
    for (int64_t i = 0; i < a.rows; i++)
        dots[i] = qd_dot(qd_row(a, i), qd_row(b, i), a.cols);
}

void qd_cpu_triangle_dots(float *dots, qd_mat a, qd_mat b) {
    QD_PARALLEL_ROWS(a)
    for (int64_t row = 0; row < a.rows; row++) {
        int64_t i = row % a.cols;
        const float *x = qd_row(a, row) + i, *y = qd_row(b, row) + i;
        dots[row] = x[0] * y[0] + 2 * qd_dot(x + 1, y + 1, a.cols - i - 1);
    }
}

void qd_cpu_loss(float *loss, qd_mat d_out, qd_mat out, qd_mat target, const float *weights) {
    float *errors = qd_cpu_shared_scratch(out.rows + 1);
    QD_PARALLEL_ROWS(out)
    for (int64_t i = 0; i < out.rows; i++) {
        const float *y = qd_row(out, i), *wanted = qd_row(target, i);
        float *difference = d_out.data ? qd_row(d_out, i) : qd_cpu_scratch(out.cols);
#pragma omp simd
        for (int64_t j = 0; j < out.cols; j++)
            difference[j] = y[j] - wanted[j];
        errors[i] = qd_dot(difference, difference, out.cols);
    }
    double total = 0;
    for (int64_t i = 0; i < out.rows; i++)
        total += (weights ? weights[i] : 1) * errors[i];
    *loss = (float)total;
    if (!d_out.data)
        return;
    QD_PARALLEL_ROWS(out)
    for (int64_t i = 0; i < out.rows; i++) {
        float factor = *loss == 0 ? 0 : 2 * (weights ? weights[i] : 1) / *loss;
        float *gradient = qd_row(d_out, i);
        for (int64_t j = 0; j < out.cols; j++)
            gradient[j] *= factor;
    }
}

void qd_cpu_adamw(float *values, float *means, float *squares, const float *grads,
                  const float *rates, int64_t count, qd_adamw settings) {
    int broken = 0;
    for (int64_t i = 0; i < count; i++)
        broken |= !isfinite(grads[i]);
    if (broken)
        return;
    float first, second;
    qd_adamw_corrections(settings, &first, &second);
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        values[i] = qd_adamw_update(settings, first, second, values[i], grads[i], rates[i],
                                    &means[i], &squares[i]);
}
