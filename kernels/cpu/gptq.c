/* GPTQ's rounding with a factored Hessian, and the clip search. */
#include "kernels/cpu/blas.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"
#include "kernels/math/search.h"

enum { TASK_ROWS = 96, BLOCK = 64 };

/* Some rows of one matrix of a stack, with that matrix's factor and order. */
typedef struct {
    int64_t first, rows;
    qd_mat factor;
    const int32_t *order;
} task;

static int64_t task_count(qd_mat m, qd_factored factored) {
    int64_t matrices = factored.factors.rows / m.cols;
    return matrices * qd_ceil_div(m.rows / matrices, TASK_ROWS);
}

static task task_of(qd_mat m, qd_factored factored, int64_t index) {
    int64_t n = m.cols, height = m.rows / (factored.factors.rows / n);
    int64_t tasks = qd_ceil_div(height, TASK_ROWS), matrix = index / tasks;
    int64_t first = index % tasks * TASK_ROWS;
    return (task){matrix * height + first, QD_MIN(TASK_ROWS, height - first),
                  qd_mat_rows(factored.factors, matrix * n, n), factored.orders + matrix * n};
}

void qd_cpu_solve(qd_mat m, qd_factored factored) {
#pragma omp parallel for schedule(dynamic)
    for (int64_t index = 0; index < task_count(m, factored); index++) {
        task t = task_of(m, factored, index);
        int n = (int)m.cols, rows = (int)t.rows, stride = (int)t.factor.stride, unused;
        float *ordered = qd_cpu_scratch(t.rows * n);
        for (int64_t r = 0; r < rows; r++)
            for (int64_t j = 0; j < n; j++)
                ordered[r * n + j] = qd_row(m, t.first + r)[t.order[j]];
        spotrs_("L", &n, &rows, t.factor.data, &stride, ordered, &n, &unused, 1);
        for (int64_t r = 0; r < rows; r++)
            for (int64_t j = 0; j < n; j++)
                qd_row(m, t.first + r)[t.order[j]] = ordered[r * n + j];
    }
}

/* Copies a task's rows of m into columns x TASK_ROWS, so that vectors run across rows. */
static void transpose_rows(float *to, qd_mat m, task t, const int32_t *order, float absent) {
    for (int64_t r = 0; r < TASK_ROWS; r++)
        for (int64_t j = 0; j < m.cols; j++)
            to[j * TASK_ROWS + r] =
                m.data && r < t.rows ? qd_row(m, t.first + r)[order ? order[j] : j] : absent;
}

/* Each weight gives way to its error as it is rounded. The pull of all finished blocks comes in
 * one product, and that of the columns within a block one by one. */
static void round_task(qd_quantized out, qd_mat weight, qd_grid grid, task t) {
    int64_t n = weight.cols, groups = out.scales.cols, size = n / groups;
    float *space = qd_cpu_scratch((n + 2 * groups + BLOCK) * TASK_ROWS);
    float *errors = qd_take(&space, n * TASK_ROWS), *scales = qd_take(&space, groups * TASK_ROWS);
    float *zeros = qd_take(&space, groups * TASK_ROWS), *pulls = space;
    transpose_rows(errors, weight, t, t.order, 0);
    transpose_rows(scales, out.scales, t, NULL, 1);
    transpose_rows(zeros, qd_mat_cols(out.zeros, 0, groups), t, NULL, qd_grid_middle(grid));
    for (int64_t end = n; end > 0; end -= BLOCK) {
        int64_t start = QD_MAX(end - BLOCK, 0);
        int rows = TASK_ROWS, width = (int)(end - start), done = (int)(n - end);
        int stride = (int)t.factor.stride;
        float one = 1, zero = 0;
        sgemm_("N", "N", &rows, &width, &done, &one, errors + end * TASK_ROWS, &rows,
               qd_row(t.factor, start) + end, &stride, &zero, pulls, &rows, 1, 1);
        for (int64_t j = end - 1; j >= start; j--) {
            const float *u = qd_row(t.factor, j) + j;
            float *w = errors + j * TASK_ROWS, *pull = pulls + (j - start) * TASK_ROWS;
            qd_cpu_small_product((qd_product){pull, 0, u + 1, 0, 1, w + TASK_ROWS, TASK_ROWS, 1,
                                              TASK_ROWS, end - 1 - j, true});
            int64_t cells = t.order[j] / size * TASK_ROWS;
            for (int64_t r = 0; r < TASK_ROWS; r++) {
                qd_cell cell = {scales[cells + r], zeros[cells + r]};
                pull[r] = qd_cell_code(cell, grid, w[r] + pull[r] / u[0]);
                w[r] -= qd_cell_value(cell, pull[r]);
            }
            for (int64_t r = 0; r < t.rows; r++)
                *(uint8_t *)qd_mat_at(out.codes, t.first + r, t.order[j]) =
                    (uint8_t)qd_code_bits(grid.levels, pull[r]);
        }
    }
}

void qd_cpu_round_columns(qd_quantized out, qd_mat weight, qd_grid grid, qd_factored factored) {
#pragma omp parallel for schedule(dynamic)
    for (int64_t index = 0; index < task_count(weight, factored); index++)
        round_task(out, weight, grid, task_of(weight, factored, index));
}

static float cell_error(qd_cell cell, qd_grid grid, const float *x, const float *importance,
                        float *restrict squares, int64_t count) {
    for (int64_t j = 0; j < count; j++) {
        float error = x[j] - qd_cell_value(cell, qd_cell_code(cell, grid, x[j]));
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
