/* Small products in registers, for the portable path. AVX2 takes them too, since they reach its
 * limit there without packing. */
#include "kernels/cpu/tile.h"

static qd_tile view_of(qd_mat m, bool turned) {
    return turned ? (qd_tile){m.data, m.cols, m.rows, QD_F32, 1, m.stride}
                  : (qd_tile){m.data, m.rows, m.cols, QD_F32, m.stride, 1};
}

/* With rows of whole vectors. */
static qd_tile copy_of(float *space, qd_mat m, bool turned) {
    qd_mat copy = qd_mat_of(space, QD_F32, turned ? m.cols : m.rows, turned ? m.rows : m.cols);
    copy.stride = qd_pad(copy.cols);
    for (int64_t i = 0; i < copy.rows; i++) {
        QD_VEC(qd_row(copy, i + 1) - QD_LANES) = (qd_vec){0};
        if (!turned)
            memcpy(qd_row(copy, i), qd_row(m, i), (size_t)m.cols * 4);
    }
    if (turned)
        qd_cpu_transpose_block(copy, m);
    return view_of(copy, false);
}

/* Rows that lie far apart are copied, or they would push each other out of the cache. */
qd_tile qd_tile_left(float *space, qd_mat m, int form) {
    bool turned = form & QD_TURNED;
    return m.stride <= qd_pad(m.cols) ? view_of(m, turned) : copy_of(space, m, turned);
}

qd_tile qd_tile_right(float *space, qd_mat m, int form) {
    bool turned = form & QD_TURNED;
    return m.stride == qd_pad(m.cols) && !turned ? view_of(m, false) : copy_of(space, m, turned);
}

/* c (m x n) = a b, where a(i, p) is a[i * a_row + p * a_col]. */
typedef struct {
    float *c;
    const float *a, *b;
    int64_t a_row, a_col;
    int64_t m, n, k;
    bool accumulate;
} product;

enum { ROWS = 4, VECTORS = 3 }; /* twelve sums, three loads and one broadcast fill 16 registers */

QD_INLINE void small_tile(const product *p, int64_t i, int64_t j, int rows, int vectors) {
    qd_vec sums[ROWS][VECTORS] = {0};
    const float *a = p->a + i * p->a_row, *b = p->b + j;
    for (int64_t step = 0; step < p->k; step++, a += p->a_col, b += p->n)
        for (int64_t r = 0; r < rows; r++)
            for (int64_t v = 0; v < vectors; v++)
                sums[r][v] += a[r * p->a_row] * QD_VEC(b + v * QD_LANES);
    for (int64_t r = 0; r < rows; r++)
        for (int64_t v = 0; v < vectors; v++) {
            float *c = p->c + (i + r) * p->n + j + v * QD_LANES;
            if (p->accumulate)
                sums[r][v] += QD_VEC(c);
            QD_VEC(c) = sums[r][v];
        }
}

QD_INLINE void small_column(const product *p, int64_t j, int vectors) {
    int64_t i = 0;
    for (; i + ROWS <= p->m; i += ROWS)
        small_tile(p, i, j, ROWS, vectors);
    if (p->m - i >= 2)
        small_tile(p, i, j, 2, vectors);
    if (p->m % 2)
        small_tile(p, p->m - 1, j, 1, vectors);
}

void qd_tile_multiply(float *c, qd_tile a, qd_tile b, bool accumulate) {
    int64_t n = qd_pad(b.cols);
    product p = {c, a.data, b.data, a.row_step, a.col_step, a.rows, n, a.cols, accumulate};
    for (int64_t j = 0; j < n;) {
        int64_t left = (n - j) / QD_LANES;
        int64_t vectors = left == 4 ? 2 : QD_MIN(left, VECTORS); /* 2 + 2 beats 3 + 1 */
        if (vectors == 3)
            small_column(&p, j, 3);
        else if (vectors == 2)
            small_column(&p, j, 2);
        else
            small_column(&p, j, 1);
        j += vectors * QD_LANES;
    }
}
