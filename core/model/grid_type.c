#include "core/model/grid_type.h"

#include <assert.h>
#include <stdio.h>

#define INTEGERS(count)                                                                            \
    {                                                                                              \
        .name = "int" #count, .grid = {.bits = (count), .symmetric = true}, .takes_group = true,   \
        .takes_zero_points = true, .scales_like_source = true, .trainable = true                   \
    }

/* Where a K-quant does not fit, Q4_0 takes the bytes that fewer bits would be padded to anyway. */
// clang-format off
const qd_grid_type qd_grid_types[] = {
    INTEGERS(2), INTEGERS(3), INTEGERS(4), INTEGERS(5), INTEGERS(6), INTEGERS(7), INTEGERS(8),
    {.name = "fp8", .scales_like_source = true, .layout = QD_FP8_LAYOUT,
     .grid = {.bits = 8, .symmetric = true, .levels = QD_E4M3}},
    {.name = "nvfp4", .layout = QD_NVFP4_LAYOUT,
     .grid = {.bits = 4, .group = 16, .symmetric = true, .levels = QD_E2M1,
              .scaling = QD_E4M3_SCALE}},
    {.name = "mxfp4", .layout = QD_MXFP4_LAYOUT,
     .grid = {.bits = 4, .group = 32, .symmetric = true, .levels = QD_E2M1,
              .scaling = QD_POWER_SCALE}},
    {.name = "Q8_0", .ggml_block = 32, .takes_group = true,
     .grid = {.bits = 8, .group = 32, .symmetric = true, .scale_type = QD_F16,
              .scaling = QD_SIGNED_SCALE}},
    {.name = "Q4_0", .ggml_block = 32, .takes_group = true,
     .grid = {.bits = 4, .group = 32, .symmetric = true, .scale_type = QD_F16,
              .scaling = QD_SIGNED_SCALE}},
    {.name = "Q4_K", .ggml_block = QD_SUPER_BLOCK, .fallback = "Q4_0",
     .grid = {.bits = 4, .group = 32, .scale_bits = 6}},
    {.name = "Q3_K", .ggml_block = QD_SUPER_BLOCK, .fallback = "Q4_0",
     .grid = {.bits = 3, .group = 16, .symmetric = true, .scaling = QD_SIGNED_SCALE,
              .scale_bits = 6}},
    {.name = "Q2_K", .ggml_block = QD_SUPER_BLOCK, .fallback = "Q4_0",
     .grid = {.bits = 2, .group = 16, .scale_bits = 4}},
    {0},
};
// clang-format on

const qd_grid_type *qd_grid_type_named(const char *name) {
    for (const qd_grid_type *type = qd_grid_types; name && type->name; type++)
        if (strcmp(type->name, name) == 0)
            return type;
    return NULL;
}

const qd_grid_type *qd_integer_type(int32_t bits) {
    char name[16];
    snprintf(name, sizeof name, "int%d", bits);
    const qd_grid_type *type = qd_grid_type_named(name);
    assert(type);
    return type;
}

qd_typed_grid qd_plain_grid(const qd_grid_type *type) {
    return (qd_typed_grid){.type = type, .grid = type->grid};
}

bool qd_grids_equal(qd_typed_grid a, qd_typed_grid b) {
    return a.type == b.type && a.grid.group == b.grid.group &&
           a.grid.symmetric == b.grid.symmetric && a.grid.full_range == b.grid.full_range &&
           a.grid.scale_type == b.grid.scale_type;
}
