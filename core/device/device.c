#include "core/device/device.h"

#include <stdio.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "kernels/math/random.h"
#include "kernels/module.h"

/* Returns NULL and sets *why where there is no such device, or it is unfit. */
static const qd_ops *find(const char *kind, long index, const char **why) {
    const qd_ops *ops = qd_backend_load(kind, why);
    int count = ops ? ops->count(why) : 0;
    if (count)
        *why = index < count ? ops->why_unfit((int)index) : "there are not that many";
    return count && !*why ? ops : NULL;
}

static qd_device *device_of(const qd_ops *ops, int index, bool gpu, qd_fault_handler *fault) {
    qd_device *device = QD_NEW(qd_device, 1);
    *device = (qd_device){
        ops, ops->work_type, "cpu", .on_host = !gpu, .scratch = {device}, .fault = fault};
    if (gpu)
        snprintf(device->id, sizeof device->id, "cuda:%d", (uint16_t)index);
    device->bytes = ops->describe(index, device->name, sizeof device->name);
    ops->open(index, fault);
    qd_device_budget(device, (qd_needs){0}, 0);
    return device;
}

qd_device *qd_device_open_reference(qd_fault_handler *fault, qd_error *err) {
    const char *why;
    const qd_ops *ops = find("cpu-portable", 0, &why);
    if (!ops)
        qd_error_set(err, QD_DEVICE, "The self-test's reference cannot be used: %s.", why);
    return ops ? device_of(ops, 0, false, fault) : NULL;
}

qd_device *qd_device_open(const char *id, bool exact, qd_fault_handler *fault, qd_error *err) {
    const char *why = "choose auto, cpu, cuda or cuda:N";
    const qd_ops *ops = NULL;
    char *rest = "";
    long index = strncmp(id, "cuda:", 5) == 0 && id[5] ? strtol(id + 5, &rest, 10) : -1;
    if (strcmp(id, "cuda") == 0)
        index = 0;
    if (index >= 0 && !*rest)
        ops = find("cuda", index, &why);
    bool gpu = ops;
    if (strcmp(id, "cpu") == 0 || strncmp(id, "cpu:", 4) == 0)
        ops = find(exact ? "cpu-exact" : "cpu", index = 0, &why);
    if (!ops) {
        qd_error_set(err, QD_DEVICE, "The device \"%s\" cannot be used: %s.", id, why);
        return NULL;
    }
    qd_device *device = device_of(ops, (int)index, gpu, fault);
    device->exact = exact;
    return device;
}

void qd_device_budget(qd_device *device, qd_needs needs, int64_t peak) {
    qd_arena_free(&device->scratch);
    device->budget = qd_budget_of(device->ops->free_bytes(), device->on_host, needs);
    device->tight = peak ? qd_budget_is_tight(device->budget, peak) : needs.limit > 0;
    device->peak = device->held;
}

void qd_device_give_up(bool out_of_memory, const char *message) {
    fprintf(stderr, "quantd: The device failed: %s%s\n", out_of_memory ? "out of memory: " : "",
            message);
    _exit(1);
}

void qd_device_close(qd_device *device) {
    if (device)
        qd_arena_free(&device->scratch);
    free(device);
}

struct qd_chunk {
    char *data;
    int64_t size;
};

static void release(qd_device *device, struct qd_chunk *chunk) {
    if (chunk->data)
        device->ops->free(chunk->data);
    device->held -= chunk->size;
    *chunk = (struct qd_chunk){0};
}

/* Only the user's limit ends the job here. Past the budget alone, the device may still have room.
 */
static struct qd_chunk acquire(qd_device *device, int64_t size) {
    qd_arena *scratch = &device->scratch;
    if (device->held + size > device->budget.bytes)
        for (size_t i = scratch->top.chunk + (scratch->top.used > 0); i < scratch->count; i++)
            release(device, &scratch->chunks[i]);
    device->held += size;
    if (device->held > device->peak) {
        device->peak = device->held;
        device->peak_advice = device->advice;
    }
    if (device->budget.limit && device->held > device->budget.limit)
        device->fault(true, "the job needs more than its memory_limit");
    return (struct qd_chunk){device->ops->alloc(size), size};
}

static void *arena_take(qd_arena *arena, int64_t size) {
    enum { ALIGNMENT = 256, LEAST_CHUNK = 256 << 10 };
    qd_device *device = arena->device;
    size = (size / ALIGNMENT + 1) * ALIGNMENT;
    qd_mark *top = &arena->top;
    if (top->used && top->used + size > arena->chunks[top->chunk].size)
        *top = (qd_mark){top->chunk + 1, 0};
    if (top->chunk == arena->count) {
        arena->chunks =
            qd_grow(arena->chunks, &arena->capacity, ++arena->count, sizeof *arena->chunks);
        arena->chunks[top->chunk] = (struct qd_chunk){0};
    }
    struct qd_chunk *chunk = &arena->chunks[top->chunk];
    if (!top->used && (device->tight ? chunk->size != size : chunk->size < size)) {
        release(device, chunk); /* it is above the top, so nothing lives in it */
        *chunk = acquire(device, device->tight ? size : QD_MAX(size, LEAST_CHUNK));
    }
    top->used += size;
    return chunk->data + top->used - size;
}

qd_mat qd_arena_mat(qd_arena *arena, qd_type type, int64_t rows, int64_t cols) {
    return qd_mat_of(arena_take(arena, rows * cols * qd_type_size(type)), type, rows, cols);
}

float *qd_arena_floats(qd_arena *arena, int64_t count) {
    qd_mat m = qd_arena_mat(arena, QD_F32, 1, count);
    arena->device->ops->zero(m);
    return m.data;
}

void *qd_arena_copy(qd_arena *arena, const void *host, size_t size) {
    qd_mat m = qd_arena_mat(arena, QD_I32, 1, (int64_t)size / 4);
    if (size)
        arena->device->ops->upload(m, host, QD_I32);
    return m.data;
}

int64_t qd_arena_bytes(const qd_arena *arena) {
    int64_t bytes = 0;
    for (size_t i = 0; i < arena->count; i++)
        bytes += arena->chunks[i].size;
    return bytes;
}

uint64_t qd_arena_layout(const qd_arena *arena) {
    uint64_t hash = 0;
    for (size_t i = 0; i < arena->count; i++)
        hash = qd_key(hash, (uint64_t)arena->chunks[i].size);
    return hash;
}

int64_t qd_device_in_use(const qd_device *device) {
    const qd_arena *scratch = &device->scratch;
    int64_t bytes = device->held + scratch->top.used;
    for (size_t i = scratch->top.chunk; i < scratch->count; i++)
        bytes -= scratch->chunks[i].size;
    return bytes;
}

void qd_arena_free(qd_arena *arena) {
    for (size_t i = 0; i < arena->count; i++)
        release(arena->device, &arena->chunks[i]);
    free(arena->chunks);
    *arena = (qd_arena){arena->device};
}

void qd_device_read(const qd_device *device, void *host, const void *data, size_t size) {
    if (size)
        device->ops->download(host, QD_I32, qd_mat_of((void *)data, QD_I32, 1, (int64_t)size / 4));
}

void qd_rescale(qd_device *device, qd_mat m, float factor) {
    if (factor == 1)
        return;
    qd_mark mark = qd_scratch_mark(device);
    qd_mat before = qd_duplicate(device, m, QD_F32);
    device->ops->zero(m);
    device->ops->add(m, before, factor);
    qd_scratch_rewind(device, mark);
}

void qd_add_constant(qd_device *device, qd_mat m, float value) {
    if (value == 0)
        return;
    qd_mark mark = qd_scratch_mark(device);
    QD_AUTOFREE float *row = QD_NEW(float, m.cols);
    for (int64_t j = 0; j < m.cols; j++)
        row[j] = value;
    device->ops->add_bias(m, qd_arena_copy(&device->scratch, row, (size_t)m.cols * 4));
    qd_scratch_rewind(device, mark);
}

qd_mat qd_gather(qd_device *device, qd_mat from, const int32_t *rows, int64_t count) {
    if (!from.data)
        return from;
    qd_mat picked = qd_scratch(device, from.type, count, from.cols);
    device->ops->mix(picked, from, rows, NULL, 1, false);
    return picked;
}

qd_mat qd_as_type(qd_device *device, qd_mat m, qd_type type) {
    return m.type == type ? m : qd_duplicate(device, m, type);
}

qd_mat qd_duplicate(qd_device *device, qd_mat m, qd_type type) {
    qd_mat copy = qd_scratch(device, type, m.rows, m.cols);
    device->ops->copy(copy, m);
    return copy;
}
