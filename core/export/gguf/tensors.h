/* Which tensors a model's file has, and where each comes from. */
#pragma once

#include "core/export/gguf/blocks.h"
#include "core/export/gguf/container.h"
#include "core/model/weights.h"

enum { QD_GGUF_PIECE = 1 << 22 }; /* values of an unquantized tensor that are copied at once */

typedef struct {
    qd_name name, source;       /* for routed experts, the source is the first expert's */
    int64_t dims[QD_GGUF_RANK]; /* as in its record */
    const qd_tensor_spec *spec;
    int32_t part; /* its first */
    int64_t skip; /* the rows of its source that come before it. It has only one source */
    bool is_bias;
    int32_t interleaved_head; /* the head size, where its rows are interleaved; else 0 */
} qd_gguf_tensor;

typedef struct {
    qd_gguf_tensor *items;
    size_t count, capacity;
} qd_gguf_tensors;

/* In the order of the file, with every bias that the model might have. Free `items`. */
qd_gguf_tensors qd_gguf_tensors_of(const qd_arch *arch);

/* The checkpoint's name for what holds an expert's share. */
qd_name qd_gguf_source(const qd_gguf_tensor *t, int32_t expert);

/* A linear's weight, the embedding or the head. llama.cpp wants the rest in fp32. */
static inline bool qd_gguf_is_large(const qd_gguf_tensor *t) {
    return t->dims[1] && (t->spec->kind == QD_EMBEDDING || t->spec->kind >= QD_LINEAR);
}

/* One expert's share of a tensor. A vector counts as one column. */
static inline int64_t qd_gguf_rows(const qd_gguf_tensor *t) {
    return t->dims[1] ? t->dims[1] : t->dims[0];
}

static inline int64_t qd_gguf_cols(const qd_gguf_tensor *t) {
    return t->dims[1] ? t->dims[0] : 1;
}

static inline int64_t qd_gguf_values(const qd_gguf_tensor *t) {
    return qd_gguf_cols(t) * qd_gguf_rows(t) * QD_MAX(t->dims[2], 1);
}

static inline size_t qd_gguf_tensor_size(const qd_gguf_tensor *t, const qd_gguf_type *type) {
    return qd_gguf_size(type, qd_gguf_values(t));
}

/* Where its share of an expert starts, among the rows of its stack. */
static inline int64_t qd_gguf_first_row(const qd_gguf_tensor *t, int32_t expert) {
    qd_shape shape = t->spec->shape;
    return shape.rows / shape.experts * expert + t->spec->parts[t->part].first;
}

/* The source's row that a row of the file holds. */
int64_t qd_gguf_source_row(const qd_gguf_tensor *t, int64_t row);

/* Room on the host for `count` rows like those of `like`. Free `words` alone. */
qd_gguf_row qd_gguf_rows_new(qd_packed like, int64_t count);
qd_gguf_row qd_gguf_row_at(qd_gguf_row rows, qd_packed like, int64_t row);
/* Copies those rows to or from the device. */
void qd_gguf_rows_move(const qd_device *device, qd_gguf_row rows, qd_packed packed, bool upload);
