/* All that the CPU back end takes from OpenBLAS. Matrices are column-major, and the trailing sizes
 * are Fortran's hidden string lengths. */
#pragma once

#include <stddef.h>

void openblas_set_num_threads(int count);

void sgemm_(const char *transpose_a, const char *transpose_b, const int *m, const int *n,
            const int *k, const float *alpha, const float *a, const int *lda, const float *b,
            const int *ldb, const float *beta, float *c, const int *ldc, size_t, size_t);

void ssyrk_(const char *triangle, const char *transpose, const int *n, const int *k,
            const float *alpha, const float *a, const int *lda, const float *beta, float *c,
            const int *ldc, size_t, size_t);
void strsm_(const char *side, const char *triangle, const char *transpose, const char *diagonal,
            const int *m, const int *n, const float *alpha, const float *a, const int *lda,
            float *b, const int *ldb, size_t, size_t, size_t, size_t);

void spotrf_(const char *triangle, const int *n, float *a, const int *lda, int *failure, size_t);
void spotrs_(const char *triangle, const int *n, const int *columns, const float *factor,
             const int *lda, float *b, const int *ldb, int *failure, size_t);
