/* The types of grid that weights are rounded to, by name. docs/extending.md says how to add one. */
#pragma once

#include "kernels/math/grid.h"

/* How codes and scales lie in safetensors: see core/export/packed.c. */
typedef enum { QD_PACKED_LAYOUT, QD_FP8_LAYOUT, QD_NVFP4_LAYOUT, QD_MXFP4_LAYOUT } qd_layout;

typedef struct {
    const char *name; /* ggml's own, for its types */
    qd_grid grid;     /* but for what a job may choose: */
    bool takes_group, takes_zero_points;
    bool scales_like_source; /* they are stored in the checkpoint's float type */
    bool trainable;          /* rounding onto it has gradients */
    qd_layout layout;
    int32_t ggml_block;   /* the columns of a block; 0 unless it is one of ggml's */
    const char *fallback; /* for widths that the block does not divide, or NULL */
} qd_grid_type;

/* A type, with a job's choices made. Absent where `type` is NULL. */
typedef struct {
    const qd_grid_type *type;
    qd_grid grid;
} qd_typed_grid;

extern const qd_grid_type qd_grid_types[]; /* the last has no name */

/* NULL if there is none. */
const qd_grid_type *qd_grid_type_named(const char *name);
/* Plain integers of so many bits, from 2 to 8. */
const qd_grid_type *qd_integer_type(int32_t bits);

/* A type's own grid, for one that leaves nothing to choose. */
qd_typed_grid qd_plain_grid(const qd_grid_type *type);
bool qd_grids_equal(qd_typed_grid a, qd_typed_grid b);
