/* A back end in use, and its memory. Nothing here fails: a fault ends the job through the handler
 * given to qd_device_open, which keeps error paths out of every numerical routine. */
#pragma once

#include "core/base/error.h"
#include "core/device/budget.h"
#include "kernels/count/count.h"

typedef struct qd_device qd_device;

/* A stack of device memory. Rewinding keeps the memory, so a repeated step allocates only once. */
typedef struct {
    size_t chunk;
    int64_t used;
} qd_mark;

typedef struct {
    qd_device *device;
    struct qd_chunk *chunks;
    size_t count, capacity;
    qd_mark top;
} qd_arena;

struct qd_device {
    const qd_ops *ops;
    qd_type work; /* ops->work_type */
    char id[16];  /* "cpu" or "cuda:N" */
    char name[128];
    int64_t bytes; /* of memory, in all */
    bool on_host;  /* its memory is the host's */
    bool exact;    /* whether products must not round their inputs any further */
    qd_budget budget;
    int64_t held, peak; /* bytes, by all arenas: now, and at most since the budget was set */
    const char *advice, *peak_advice; /* how the request could hold less, at those two times */
    bool tight; /* arenas take just what is asked of them, and so allocate more often */
    qd_arena scratch;
    qd_fault_handler *fault;
    /* NULL unless it only counts, for an estimate. Code then leaves out the host's heavy work, and
     * the turns that repeat (turns.h). */
    qd_count *count;
    const uint64_t *block_kinds; /* a key for each block of the model, equal where they are alike */
};

/* `id` is "cpu", "cpu:N", "cuda" (the first GPU) or "cuda:N". */
qd_device *qd_device_open(const char *id, bool exact, qd_fault_handler *fault, qd_error *err);
/* The CPU on its portable path. */
qd_device *qd_device_open_reference(qd_fault_handler *fault, qd_error *err);
/* A handler for outside a job: it prints the fault, and exits. */
void qd_device_give_up(bool out_of_memory, const char *message);
void qd_device_close(qd_device *device);
/* Sets the budget from the memory that is free now. `peak` is what the job would hold with
 * arenas that are not tight, or 0 if that is not known. */
void qd_device_budget(qd_device *device, qd_needs needs, int64_t peak);

qd_mat qd_arena_mat(qd_arena *arena, qd_type type, int64_t rows, int64_t cols);
/* Zeroed. */
float *qd_arena_floats(qd_arena *arena, int64_t count);
/* A device copy of host memory, whose size is a multiple of 4. */
void *qd_arena_copy(qd_arena *arena, const void *host, size_t size);
int64_t qd_arena_bytes(const qd_arena *arena);
/* A hash of its chunks' sizes. */
uint64_t qd_arena_layout(const qd_arena *arena);
void qd_arena_free(qd_arena *arena);
/* What is held, but for the scratch that is kept for later. */
int64_t qd_device_in_use(const qd_device *device);

static inline qd_mat qd_scratch(qd_device *device, qd_type type, int64_t rows, int64_t cols) {
    return qd_arena_mat(&device->scratch, type, rows, cols);
}

static inline qd_mark qd_scratch_mark(const qd_device *device) {
    return device->scratch.top;
}

static inline void qd_scratch_rewind(qd_device *device, qd_mark mark) {
    device->scratch.top = mark;
}

static inline qd_mat qd_vector(const float *data, int64_t count) {
    return qd_mat_of((float *)data, QD_F32, 1, count);
}

/* matmul, for the products that take a job's time. */
static inline void qd_multiply(const qd_device *device, qd_mat c, qd_mat a, qd_mat b, int flags) {
    device->ops->matmul(c, a, b, flags | (device->exact ? 0 : QD_APPROXIMATE));
}

/* Copies device memory, whose size is a multiple of 4, to the host. */
void qd_device_read(const qd_device *device, void *host, const void *data, size_t size);

/* In place, on fp32. Both do nothing for a value that changes nothing. */
void qd_rescale(qd_device *device, qd_mat m, float factor);
void qd_add_constant(qd_device *device, qd_mat m, float value);

/* Rows of `from`, in scratch and of its type; absent if it is. `rows` is on the device. */
qd_mat qd_gather(qd_device *device, qd_mat from, const int32_t *rows, int64_t count);
/* A copy in scratch, or `m` itself if it already has that type. */
qd_mat qd_as_type(qd_device *device, qd_mat m, qd_type type);
/* Always a copy. */
qd_mat qd_duplicate(qd_device *device, qd_mat m, qd_type type);
