/* Which tensors a model's file has, and where each comes from. */
#pragma once

#include "core/export/gguf/blocks.h"
#include "core/export/gguf/container.h"
#include "core/model/weights.h"

typedef struct {
    qd_name name, source;       /* for routed experts, the source is the first expert's */
    int64_t dims[QD_GGUF_RANK]; /* as in its record */
    enum { QD_GGUF_FLOATS, QD_GGUF_BIAS, QD_GGUF_MATRIX, QD_GGUF_LINEAR } role;
    qd_shape shape; /* of the stack that a linear or a bias is a module of */
    int part;       /* that module's place in one expert's share of the stack */
    bool interleaved;
} qd_gguf_tensor;

typedef struct {
    qd_gguf_tensor *items;
    size_t count, capacity;
} qd_gguf_tensors;

/* In the order of the file, with every bias that the model might have. Free `items`. */
qd_gguf_tensors qd_gguf_tensors_of(const qd_arch *arch);

/* One expert's share of a tensor. A vector counts as one column. */
static inline int64_t qd_gguf_rows(const qd_gguf_tensor *t) {
    return t->dims[1] ? t->dims[1] : t->dims[0];
}

static inline int64_t qd_gguf_cols(const qd_gguf_tensor *t) {
    return t->dims[1] ? t->dims[0] : 1;
}

static inline size_t qd_gguf_tensor_size(const qd_gguf_tensor *t, const qd_gguf_type *type) {
    return qd_gguf_size(type, qd_gguf_cols(t) * qd_gguf_rows(t) * QD_MAX(t->dims[2], 1));
}

/* For `for (int e = 0; qd_gguf_slice(&slice, arch, t, e); e++)`: a linear's modules. */
bool qd_gguf_slice(qd_slice *slice, const qd_arch *arch, const qd_gguf_tensor *t, int expert);

/* The source's row that a row of the file holds. */
int64_t qd_gguf_source_row(const qd_arch *arch, const qd_gguf_tensor *t, int64_t row);

/* Room on the host for `count` rows like those of `like`. Free `words` alone. */
qd_gguf_row qd_gguf_rows_new(qd_packed like, int64_t count);
qd_gguf_row qd_gguf_row_at(qd_gguf_row rows, qd_packed like, int64_t row);
/* Copies those rows to or from a module of the stack. */
void qd_gguf_rows_move(const qd_device *device, qd_gguf_row rows, qd_packed stack,
                       const qd_slice *slice, bool upload);
