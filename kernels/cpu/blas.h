/* All that the CPU back end takes from OpenBLAS. Matrices are column-major, and the trailing sizes
 * are Fortran's hidden string lengths. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>

#define QD_BLAS_LACKS_ROOM                                                                         \
    "OpenBLAS needs 128 MiB of address space for each thread and one more; raise `ulimit -d` and " \
    "`ulimit -v`, or lower OMP_NUM_THREADS"

/* OpenBLAS maps a buffer for each thread as it loads, and one more at its first call. If it cannot,
 * it tries again for ever, so ask first. */
static inline bool qd_blas_has_room(long buffers) {
    size_t size = (size_t)buffers * (129 << 20);
    void *room = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return room != MAP_FAILED && munmap(room, size) == 0;
}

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
