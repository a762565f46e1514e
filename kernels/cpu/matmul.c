/* Float products: large ones by OpenBLAS, one tile per task, and small ones in registers. */
#include <omp.h>

#include "kernels/cpu/blas.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

/* The side of `parts` nearly equal tiles, kept a multiple of what BLAS kernels unroll by. */
static int64_t tile_side(int64_t length, int64_t parts) {
    return qd_ceil_div(qd_ceil_div(length, parts), 16) * 16;
}

void qd_cpu_matmul(qd_mat c, qd_mat a, qd_mat b, int flags) {
    bool turn_a = flags & QD_TRANSPOSE_A, turn_b = flags & QD_TRANSPOSE_B;
    int k = (int)(turn_a ? a.rows : a.cols);
    if (!c.rows || !c.cols ||
        (flags & QD_APPROXIMATE && qd_cpu_approximate_product(c, a, b, flags)))
        return;
    /* Tiles are large, since each packs its operands again, but a product that is worth sharing
     * has at least four. */
    int64_t down = qd_ceil_div(c.rows, 768), across = qd_ceil_div(c.cols, 768);
    while (down * across < 4 && c.rows * c.cols * k / (down * across) > 1 << 19)
        *(c.rows / down > c.cols / across ? &down : &across) *= 2;
    if (flags & QD_UPPER) /* smaller tiles waste less along the diagonal */
        down = across = QD_MAX(down, QD_MIN(qd_ceil_div(c.rows, 128), 12));
    int64_t height = tile_side(c.rows, down), width = tile_side(c.cols, across);
#pragma omp parallel for collapse(2) schedule(dynamic) if (down * across > 1)
    for (int64_t i = 0; i < c.rows; i += height)
        for (int64_t j = 0; j < c.cols; j += width) {
            if (flags & QD_UPPER && j < i)
                continue;
            int m = (int)QD_MIN(height, c.rows - i), n = (int)QD_MIN(width, c.cols - j);
            int lda = (int)a.stride, ldb = (int)b.stride, ldc = (int)c.stride;
            float one = 1, kept = flags & QD_ACCUMULATE ? 1 : 0;
            omp_set_num_threads(1); /* for this task, or OpenBLAS would split a lone tile */
            /* In column-major terms this is c^T = b^T a^T. */
            sgemm_(turn_b ? "T" : "N", turn_a ? "T" : "N", &n, &m, &k, &one,
                   turn_b ? qd_row(b, j) : qd_row(b, 0) + j, &ldb,
                   turn_a ? qd_row(a, 0) + i : qd_row(a, i), &lda, &kept, qd_row(c, i) + j, &ldc, 1,
                   1);
        }
}

enum { ROWS = 4, VECTORS = 3 }; /* twelve sums, three loads and one broadcast fill 16 registers */

QD_INLINE void small_tile(const qd_product *p, int64_t i, int64_t j, int rows, int vectors) {
    qd_vec sums[ROWS][VECTORS] = {0};
    const float *a = p->a + i * p->a_row, *b = p->b + j;
    for (int64_t step = 0; step < p->k; step++, a += p->a_col, b += p->b_row)
        for (int64_t r = 0; r < rows; r++)
            for (int64_t v = 0; v < vectors; v++)
                sums[r][v] += a[r * p->a_row] * QD_VEC(b + v * QD_LANES);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t v = 0; v < vectors; v++) {
            float *c = p->c + (i + r) * p->c_row + j + v * QD_LANES;
            if (p->accumulate)
                sums[r][v] += QD_VEC(c);
            QD_VEC(c) = sums[r][v];
        }
}

QD_INLINE void small_column(const qd_product *p, int64_t j, int vectors) {
    int64_t i = 0;
    for (; i + ROWS <= p->m; i += ROWS)
        small_tile(p, i, j, ROWS, vectors);
    if (p->m - i >= 2)
        small_tile(p, i, j, 2, vectors);
    if (p->m % 2)
        small_tile(p, p->m - 1, j, 1, vectors);
}

void qd_cpu_small_product(qd_product product) {
    for (int64_t j = 0; j < product.n;) {
        int64_t left = (product.n - j) / QD_LANES;
        int64_t vectors = left == 4 ? 2 : QD_MIN(left, VECTORS); /* 2 + 2 beats 3 + 1 */
        if (vectors == 3)
            small_column(&product, j, 3);
        else if (vectors == 2)
            small_column(&product, j, 2);
        else
            small_column(&product, j, 1);
        j += vectors * QD_LANES;
    }
}

void qd_cpu_small_gram(float *c, const float *a, const float *b, int64_t m, int64_t k) {
    for (int64_t i = 0; i < m; i += ROWS)
        for (int64_t j = 0; j < m; j += 2) {
            qd_vec sums[ROWS][2] = {0};
            /* Past the edge, the last row is used again and its sums are dropped. */
            for (int64_t step = 0; step < k; step += QD_LANES)
                for (int r = 0; r < ROWS; r++)
                    for (int v = 0; v < 2; v++)
                        sums[r][v] += QD_VEC(a + QD_MIN(i + r, m - 1) * k + step) *
                                      QD_VEC(b + QD_MIN(j + v, m - 1) * k + step);
            for (int r = 0; r < ROWS; r++)
                for (int v = 0; v < 2; v++)
                    if (i + r < m && j + v < m)
                        c[(i + r) * m + j + v] += qd_vec_sum(sums[r][v]);
        }
}
