#include "core/quant/factors.h"

#include "core/base/memory.h"
#include "kernels/math/random.h"

qd_transform qd_factors_of(const qd_arch *arch, qd_shape shape) {
    if (shape.site == QD_OUT)
        return (qd_transform){.a = arch->heads, .c = arch->head_dim};
    int32_t width = (int32_t)shape.cols, a = (int32_t)sqrt(width);
    while (a > 1 && (width % a || (width % 4 != 2 && (a + width / a) % 2)))
        a--;
    return (qd_transform){.a = a, .c = width / a};
}

/* Gram-Schmidt on Gaussian rows. */
void qd_random_orthogonal(float *matrix, int64_t n, uint64_t key) {
    QD_AUTOFREE double *rows = QD_NEW(double, n *n);
    for (int64_t i = 0; i < n; i++) {
        double *row = rows + i * n;
        for (int64_t j = 0; j < n; j++)
            row[j] = qd_normal(qd_key(key, (uint64_t)(i * n + j)));
        for (const double *other = rows; other <= row; other += n) {
            double dot = 0;
            for (int64_t j = 0; j < n; j++)
                dot += row[j] * other[j];
            for (int64_t j = 0; j < n; j++)
                row[j] = other < row ? row[j] - dot * other[j] : row[j] / sqrt(dot);
        }
        for (int64_t j = 0; j < n; j++)
            matrix[i * n + j] = (float)row[j];
    }
}
