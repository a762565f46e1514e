/* ggml's types: floats, and blocks that hold the codes and scales and zero points of a run of
 * columns. */
#pragma once

#include <stddef.h>

#include "core/model/grid_type.h"

typedef struct {
    const char *name;                    /* its grid type's, or a float's in safetensors */
    uint32_t id, file_type;              /* in a tensor's record, and as general.file_type */
    int32_t cols, bytes;                 /* of one block */
    const struct qd_gguf_layout *layout; /* NULL for a float */
} qd_gguf_type;

/* Each gives NULL if there is none. */
const qd_gguf_type *qd_gguf_type_numbered(uint32_t id);
const qd_gguf_type *qd_gguf_type_named(const char *name);

static inline size_t qd_gguf_size(const qd_gguf_type *type, int64_t values) {
    return (size_t)(values / type->cols * type->bytes);
}

/* One row of a qd_packed, on the host. */
typedef struct {
    uint32_t *words;
    float *scales, *zeros; /* `zeros` is not touched for a symmetric grid */
    int64_t cols, group;
} qd_gguf_row;

/* Nothing is rounded: the scales and zero points must be those of the type's grid, but for a longer
 * group. */
void qd_gguf_encode(const qd_gguf_type *type, uint8_t *blocks, qd_gguf_row row);
void qd_gguf_decode(const qd_gguf_type *type, qd_gguf_row row, const uint8_t *blocks);
