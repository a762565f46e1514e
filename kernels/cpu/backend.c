/* The CPU back end's table, and its device: the host. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/cpu/blas.h"
#include "kernels/cpu/cpu.h"

static qd_fault_handler *on_fault;

void qd_cpu_fault(bool out_of_memory, const char *message) {
    on_fault(out_of_memory, message);
    abort();
}

int qd_cpu_count(const char **why) {
    *why = NULL;
    return 1;
}

int64_t qd_cpu_describe(int index, char *name, size_t size) {
    (void)index;
#if defined(__AVX512BF16__) && defined(QD_WINOGRAD)
    snprintf(name, size, "CPU (AVX-512 Zen)");
#elif defined(__AVX512BF16__)
    snprintf(name, size, "CPU (AVX-512 BF16)");
#elif defined(__AVX512F__)
    snprintf(name, size, "CPU (AVX-512)");
#elif defined(__AVX2__)
    snprintf(name, size, "CPU (AVX2)");
#else
    snprintf(name, size, "CPU (portable)");
#endif
    return qd_cpu_host_bytes();
}

const char *qd_cpu_why_unfit(int index) {
    (void)index;
    return NULL;
}

void qd_cpu_open(int index, qd_fault_handler *fault) {
    (void)index;
    on_fault = fault;
    /* A first call, while there is known to be room. OpenBLAS keeps its buffers. */
    if (!qd_blas_has_room(1))
        qd_cpu_fault(true, QD_BLAS_LACKS_ROOM);
    spotrf_("L", &(int){1}, &(float){1}, &(int){1}, &(int){0}, 1);
    /* Threads are ours to hand out, a tile each. OpenBLAS's OpenMP build passes its setting on to
     * OpenMP, so that is put back. Called from a team that OpenMP has cut down to one thread, it
     * would wait for ever for the others. */
    int threads = QD_MIN(omp_get_max_threads(), omp_get_thread_limit());
    omp_set_dynamic(0);
    openblas_set_num_threads(1);
    omp_set_num_threads(threads);
}

void *qd_cpu_alloc(int64_t bytes) {
    enum { HUGE_PAGE = 2 << 20 };
    size_t unit = bytes < HUGE_PAGE ? 256 : HUGE_PAGE;
    void *data = aligned_alloc(unit, ((size_t)bytes / unit + 1) * unit);
    if (!data)
        qd_cpu_fault(true, "the host has no more memory");
    /* Faulting Hessians in a small page at a time can take a third of a job. */
    if (unit == HUGE_PAGE)
        madvise(data, (size_t)bytes / unit * unit, MADV_HUGEPAGE);
    return data;
}

void qd_cpu_free(void *data) {
    free(data);
}

void qd_cpu_wait(void) {}

typedef struct {
    float *data;
    int64_t count;
} workspace;

static float *reserve(workspace *space, int64_t count) {
    if (count > space->count) {
        free(space->data);
        *space = (workspace){qd_cpu_alloc(count * 4), count};
    }
    return space->data;
}

float *qd_cpu_scratch(int64_t count) {
    static _Thread_local workspace own;
    return reserve(&own, count);
}

float *qd_cpu_shared_scratch(int64_t count) {
    static workspace shared;
    return reserve(&shared, count);
}

#define ENTRY(name) .name = qd_cpu_##name,
const qd_ops qd_backend = {
    .version = QD_BACKEND_VERSION, .work_type = QD_F32, QD_OPERATIONS(ENTRY) QD_PREPACKING(ENTRY)};
