/* Ordering, damping and factoring Hessians. */
#include "kernels/cpu/blas.h"
#include "kernels/cpu/cpu.h"

enum { STRIP = 16 }; /* a cache line */

/* Rows `first` on of a symmetric matrix, whole, from its upper triangle. */
static void mirror_strip(float *rows, qd_mat hessian, int64_t first, int64_t count) {
    int64_t n = hessian.cols;
    for (int64_t j = 0; j < first + count; j++) {
        __builtin_prefetch(qd_row(hessian, QD_MIN(j + 8, n - 1)) + first);
        for (int64_t i = 0; i < count; i++)
            rows[i * (n + STRIP) + j] = qd_row(hessian, j)[first + i];
    }
    for (int64_t i = first; i < first + count; i++)
        memcpy(rows + (i - first) * (n + STRIP) + i, qd_row(hessian, i) + i, (size_t)(n - i) * 4);
}

void qd_cpu_arrange(qd_mat out, qd_mat hessians, const int32_t *orders, const float *dampings) {
    int64_t n = out.cols;
    int32_t *places = (int32_t *)(void *)qd_cpu_shared_scratch(out.rows + 1);
    for (int64_t row = 0; row < out.rows; row++)
        places[row - row % n + orders[row]] = (int32_t)(row % n);
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (int64_t top = 0; top < out.rows; top += n)
        for (int64_t first = 0; first < n; first += STRIP) {
            int64_t count = QD_MIN(STRIP, n - first);
            float *rows = qd_cpu_scratch(STRIP * (n + STRIP));
            mirror_strip(rows, qd_mat_rows(hessians, top, n), first, count);
            for (int64_t i = 0; i < count; i++) {
                int64_t place = places[top + first + i];
                float *to = qd_row(out, top + place);
                for (int64_t j = place; j < n; j++)
                    to[j] = rows[i * (n + STRIP) + orders[top + j]];
                to[place] += dampings[top / n];
            }
        }
}

enum { PANEL = 192, TILE = 2 * PANEL };

/* A row-major upper triangle is a column-major lower one, which is what LAPACK is told. Each panel
 * of rows is factored, then taken out of the rest, a tile per task. */
static int factor(qd_mat m) {
    int n = (int)m.cols, stride = (int)m.stride, failure = 0;
    float one = 1, minus_one = -1;
    for (int first = 0; first < n; first += PANEL) {
        int height = QD_MIN(PANEL, n - first), rest = first + height;
        float *panel = qd_row(m, first);
        spotrf_("L", &height, panel + first, &stride, &failure, 1);
        if (failure)
            return failure;
#pragma omp taskloop grainsize(1)
        for (int j = rest; j < n; j += TILE) {
            int width = QD_MIN(TILE, n - j);
            strsm_("R", "L", "T", "N", &width, &height, &one, panel + first, &stride, panel + j,
                   &stride, 1, 1, 1, 1);
        }
#pragma omp taskloop grainsize(1)
        for (int i = rest; i < n; i += TILE) {
            int rows = QD_MIN(TILE, n - i), width = n - i - rows;
            ssyrk_("L", "N", &rows, &height, &minus_one, panel + i, &stride, &one, qd_row(m, i) + i,
                   &stride, 1, 1);
            sgemm_("N", "T", &width, &rows, &height, &minus_one, panel + i + rows, &stride,
                   panel + i, &stride, &one, qd_row(m, i) + i + rows, &stride, 1, 1);
        }
    }
    return 0;
}

void qd_cpu_cholesky(int32_t *failures, qd_mat matrices) {
    int64_t n = matrices.cols;
#pragma omp parallel for schedule(dynamic)
    for (int64_t i = 0; i < matrices.rows / n; i++)
        failures[i] = factor(qd_mat_rows(matrices, i * n, n));
}
