/* The clip search. */
#include "kernels/math/search.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

static float cell_error(qd_qparams qparams, qd_grid grid, const float *x, const float *importance,
                        float *restrict squares, int64_t count) {
    for (int64_t j = 0; j < count; j++) {
        float error = x[j] - qd_qparams_value(qparams, qd_qparams_code(qparams, grid, x[j]));
        squares[j] = error * error;
    }
    return importance ? qd_dot(squares, importance, count) : qd_sum(squares, count);
}

void qd_cpu_search(qd_quantized out, qd_mat weight, qd_grid grid, qd_mat importance) {
    int64_t size = qd_grid_group(grid, weight.cols);
    QD_PARALLEL_ROWS(weight)
    for (int64_t row = 0; row < weight.rows; row++)
        for (int64_t first = 0; first < weight.cols; first += size) {
            const float *x = qd_row(weight, row) + first;
            const float *shares =
                importance.data ? qd_row(importance, row * importance.rows / weight.rows) + first
                                : NULL;
            float *squares = qd_cpu_scratch(size);
            qd_search s = qd_search_start(grid, qd_range_of(x, size));
            while (qd_search_next(&s))
                qd_search_report(&s, cell_error(s.trial, grid, x, shares, squares, size));
            qd_row(out.scales, row)[first / size] = s.best.scale;
            if (out.zeros.data)
                qd_row(out.zeros, row)[first / size] = s.best.zero;
        }
}
