/* Plain loops in place of OpenBLAS, so that the CPU back end builds with a C compiler alone. */
#include "kernels/cpu/blas.h"

#include <assert.h>
#include <math.h>
#include <stdint.h>

void openblas_set_num_threads(int count) {
    (void)count;
}

static float element(const float *m, char transpose, int64_t stride, int64_t row, int64_t col) {
    return transpose == 'N' ? m[row + col * stride] : m[col + row * stride];
}

void sgemm_(const char *transpose_a, const char *transpose_b, const int *m, const int *n,
            const int *k, const float *alpha, const float *a, const int *lda, const float *b,
            const int *ldb, const float *beta, float *c, const int *ldc, size_t a_length,
            size_t b_length) {
    (void)a_length;
    (void)b_length;
    for (int64_t j = 0; j < *n; j++)
        for (int64_t i = 0; i < *m; i++) {
            float sum = 0, *out = &c[i + j * *ldc];
            for (int64_t l = 0; l < *k; l++)
                sum += element(a, *transpose_a, *lda, i, l) * element(b, *transpose_b, *ldb, l, j);
            *out = *alpha * sum + (*beta == 0 ? 0 : *beta * *out);
        }
}

/* The rest take only the forms that the back end calls. This one also writes above the diagonal. */
void ssyrk_(const char *triangle, const char *transpose, const int *n, const int *k,
            const float *alpha, const float *a, const int *lda, const float *beta, float *c,
            const int *ldc, size_t triangle_length, size_t transpose_length) {
    assert(*triangle == 'L' && *transpose == 'N');
    sgemm_("N", "T", n, n, k, alpha, a, lda, a, lda, beta, c, ldc, triangle_length,
           transpose_length);
}

void strsm_(const char *side, const char *triangle, const char *transpose, const char *diagonal,
            const int *m, const int *n, const float *alpha, const float *a, const int *lda,
            float *b, const int *ldb, size_t first, size_t second, size_t third, size_t fourth) {
    assert(*side == 'R' && *triangle == 'L' && *transpose == 'T' && *diagonal == 'N' &&
           *alpha == 1);
    assert(first + second + third + fourth == 4);
    for (int64_t j = 0; j < *n; j++)
        for (int64_t i = 0; i < *m; i++) {
            for (int64_t k = 0; k < j; k++)
                b[i + j * *ldb] -= b[i + k * *ldb] * a[j + k * *lda];
            b[i + j * *ldb] /= a[j + j * *lda];
        }
}

void spotrf_(const char *triangle, const int *n, float *a, const int *lda, int *failure,
             size_t length) {
    assert(*triangle == 'L' && length == 1);
    *failure = 0;
    for (int64_t j = 0; j < *n; j++) {
        float *column = a + j * *lda;
        for (int64_t k = 0; k < j; k++)
            for (int64_t i = j; i < *n; i++)
                column[i] -= a[i + k * *lda] * a[j + k * *lda];
        if (!(column[j] > 0)) {
            *failure = (int)j + 1;
            return;
        }
        float pivot = sqrtf(column[j]);
        for (int64_t i = j; i < *n; i++)
            column[i] /= pivot;
    }
}

void spotrs_(const char *triangle, const int *n, const int *columns, const float *factor,
             const int *lda, float *b, const int *ldb, int *failure, size_t length) {
    assert(*triangle == 'L' && length == 1);
    *failure = 0;
    for (int64_t column = 0; column < *columns; column++) {
        float *x = b + column * *ldb;
        for (int64_t j = 0; j < *n; j++) {
            x[j] /= factor[j + j * *lda];
            for (int64_t i = j + 1; i < *n; i++)
                x[i] -= factor[i + j * *lda] * x[j];
        }
        for (int64_t j = *n - 1; j >= 0; j--) {
            for (int64_t i = j + 1; i < *n; i++)
                x[j] -= factor[i + j * *lda] * x[i];
            x[j] /= factor[j + j * *lda];
        }
    }
}
