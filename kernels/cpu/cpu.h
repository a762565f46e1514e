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

static inline void qd_prefetch(const float *x, int64_t count) {
    for (int64_t j = 0; j < count; j += 16)
        __builtin_prefetch(x + j, 0, 2);
}

/* Of a row that may lie past the end. */
static inline void qd_prefetch_row(qd_mat m, int64_t row) {
    if (row < m.rows)
        qd_prefetch(qd_row(m, row), m.cols);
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

/* Ends the job, through the handler given to `open`. */
_Noreturn void qd_cpu_fault(bool out_of_memory, const char *message);

/* out = in^T, on the calling thread. */
void qd_cpu_transpose_block(qd_mat out, qd_mat in);

/* Some of a packed weight's row, as a byte per code. `first` is a multiple of 32. */
void qd_cpu_unpack_codes(uint8_t *codes, const qd_packed *weight, int64_t row, int64_t first,
                         int64_t count);

/* Declares qd_cpu_NAME with the type of the table's entry. */
#define QD_CPU_DECLARE(name) __typeof__(*qd_backend.name) qd_cpu_##name;
QD_OPERATIONS(QD_CPU_DECLARE)
QD_PREPACKING(QD_CPU_DECLARE)

/* The memory that this process may have. */
int64_t qd_cpu_host_bytes(void);
