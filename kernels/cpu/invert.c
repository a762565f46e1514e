/* The inverses of transforms, and their gradients. */
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

/* Gauss-Jordan with partial pivoting on [A^T | I], which leaves A^-T on the right. */
static void invert_factor(float *inverse, const float *factor, int64_t n) {
    double *rows = (double *)(void *)qd_cpu_scratch(4 * n * n);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < n; j++) {
            rows[i * 2 * n + j] = factor[j * n + i];
            rows[i * 2 * n + n + j] = i == j;
        }
    for (int64_t k = 0; k < n; k++) {
        double *pivot = rows + k * 2 * n, *best = pivot;
        for (int64_t i = k + 1; i < n; i++)
            if (fabs(rows[i * 2 * n + k]) > fabs(best[k]))
                best = rows + i * 2 * n;
        double scale = 1 / best[k];
        for (int64_t j = k; j < 2 * n; j++) {
            double value = best[j];
            best[j] = pivot[j];
            pivot[j] = value * scale;
        }
        for (int64_t i = 0; i < n; i++) {
            double *row = rows + i * 2 * n, multiple = row[k];
            for (int64_t j = k; i != k && j < 2 * n; j++)
                row[j] -= multiple * pivot[j];
        }
    }
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < n; j++)
            inverse[i * n + j] = (float)rows[i * 2 * n + n + j];
}

void qd_cpu_invert(const qd_transform *inverses, const qd_transform *transforms, int count) {
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < count; i++) {
        qd_transform from = transforms[i], to = inverses[i];
        for (int32_t j = 0; from.scale && j < from.a * from.c; j++)
            to.scale[j] = 1 / from.scale[j];
        if (from.left) {
            invert_factor(to.left, from.left, from.a);
            invert_factor(to.right, from.right, from.c);
        }
    }
}

static void invert_factor_backward(float *d_factor, const float *d_inverse, const float *inverse,
                                   int64_t n) {
    float *half = qd_cpu_scratch(n); /* a row of B G^T */
    for (int64_t i = 0; i < n; i++) {
        for (int64_t k = 0; k < n; k++)
            half[k] = qd_dot(inverse + i * n, d_inverse + k * n, n);
        for (int64_t k = 0; k < n; k++)
            for (int64_t j = 0; j < n; j++)
                d_factor[i * n + j] -= half[k] * inverse[k * n + j];
    }
}

void qd_cpu_invert_backward(const qd_transform *d_transforms, const qd_transform *d_inverses,
                            const qd_transform *inverses, int count) {
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < count; i++) {
        qd_transform inverse = inverses[i], from = d_inverses[i], to = d_transforms[i];
        for (int32_t j = 0; inverse.scale && j < inverse.a * inverse.c; j++)
            to.scale[j] -= from.scale[j] * inverse.scale[j] * inverse.scale[j];
        if (inverse.left) {
            invert_factor_backward(to.left, from.left, inverse.left, inverse.a);
            invert_factor_backward(to.right, from.right, inverse.right, inverse.c);
        }
    }
}
