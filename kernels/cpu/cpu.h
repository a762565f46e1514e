/* What the CPU back end's files share. backend.h describes the operations. Every float matrix is
 * fp32 here. Work is cut into tasks by shape alone, so the number of threads changes no sum. */
#pragma once

#include "kernels/backend.h"

/* For a loop over `rows` of a matrix; small ones are not worth waking a thread for. */
#define QD_PRAGMA(text) _Pragma(#text)
#define QD_PARALLEL_ROWS(m) QD_PRAGMA(omp parallel for if ((m).rows * (m).cols > 16384))

static inline float *qd_row(qd_mat m, int64_t row) {
    return (float *)m.data + row * m.stride;
}

/* Workspace of at least so many floats, valid until the next call. The first belongs to the
 * calling thread; the second is for one operation's threads to share. */
float *qd_cpu_scratch(int64_t count);
float *qd_cpu_shared_scratch(int64_t count);

/* Takes `count` floats off the front of a workspace. */
static inline float *qd_take(float **space, int64_t count) {
    float *taken = *space;
    *space += count;
    return taken;
}

/* The product of blocks that sit in the cache, where packing them for BLAS would cost more than it
 * saves: c (m x n) = a b, or +=. a(i, p) is a[i * a_row + p * a_col]. n is a multiple of QD_LANES.
 */
typedef struct {
    float *c;
    int64_t c_row;
    const float *a;
    int64_t a_row, a_col;
    const float *b;
    int64_t b_row;
    int64_t m, n, k;
    bool accumulate;
} qd_product;

void qd_cpu_small_product(qd_product product);
/* c (m x m) += a b^T, for dense m x k matrices; k is a multiple of QD_LANES. */
void qd_cpu_small_gram(float *c, const float *a, const float *b, int64_t m, int64_t k);

/* matmul, with inputs rounded to 16-bit integers. Does nothing and returns false where floats are
 * as quick. */
bool qd_cpu_approximate_product(qd_mat c, qd_mat a, qd_mat b, int flags);

/* One row of a packed weight, as a byte per code. */
void qd_cpu_unpack_row(uint8_t *codes, qd_packed weight, int64_t row);

/* Declares qd_cpu_NAME with the type of the table's entry. */
#define QD_CPU_DECLARE(name) __typeof__(*qd_backend.name) qd_cpu_##name;
QD_OPERATIONS(QD_CPU_DECLARE)

/* The memory that this process may have. */
int64_t qd_cpu_host_bytes(void);
