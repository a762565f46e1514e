#include "core/model/grid_type.h"

#include <assert.h>
#include <stdio.h>

#define INTEGERS(count)                                                                            \
    {                                                                                              \
        .name = "int" #count, .grid = {.bits = (count), .symmetric = true}, .takes_group = true,   \
        .takes_zero_points = true, .scales_like_source = true, .trainable = true                   \
    }

#define BLOCKS(type, ...)                                                                          \
    .name = (type), .ggml_block = QD_BLOCK,                                                        \
    .grid = {.ggml = true, .group = QD_BLOCK, .scale_type = QD_F16, __VA_ARGS__}

#define SUPER_BLOCKS(type, narrow, ...)                                                            \
    .name = (type), .ggml_block = QD_SUPER_BLOCK, .fallback = (narrow),                            \
    .grid = {.ggml = true, __VA_ARGS__}

#define SIGNED .symmetric = true, .scaling = QD_SIGNED_SCALE
#define LATTICE(lattice) .symmetric = true, .levels = (lattice), .scale_bits = 4

/* A fallback is the best type of as many bytes, or else of the fewest more. */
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
    {BLOCKS("Q8_0", .bits = 8, SIGNED), .takes_group = true},
    {BLOCKS("Q4_0", .bits = 4, SIGNED), .takes_group = true},
    {BLOCKS("Q5_0", .bits = 5, SIGNED)},
    {SUPER_BLOCKS("Q6_K", "Q8_0", .bits = 6, .group = 16, .scale_bits = 8, SIGNED)},
    {SUPER_BLOCKS("Q5_K", "Q5_0", .bits = 5, .group = 32, .scale_bits = 6)},
    {SUPER_BLOCKS("Q4_K", "IQ4_NL", .bits = 4, .group = 32, .scale_bits = 6)},
    {SUPER_BLOCKS("Q3_K", "IQ4_NL", .bits = 3, .group = 16, .scale_bits = 6, SIGNED)},
    {SUPER_BLOCKS("Q2_K", "IQ4_NL", .bits = 2, .group = 16, .scale_bits = 4)},
    {BLOCKS("Q5_1", .bits = 5)},
    {BLOCKS("Q4_1", .bits = 4)},
    {BLOCKS("IQ4_NL", .bits = 4, .levels = QD_IQ4, SIGNED)},
    {SUPER_BLOCKS("IQ4_XS", "IQ4_NL", .bits = 4, .group = 32, .scale_bits = 6, .levels = QD_IQ4,
                  SIGNED)},
    {SUPER_BLOCKS("IQ3_S", "IQ4_NL", .bits = 4, .group = 32, LATTICE(QD_IQ3_S))},
    {SUPER_BLOCKS("IQ3_XXS", "IQ4_NL", .bits = 4, .group = 32, LATTICE(QD_IQ3_XXS))},
    {SUPER_BLOCKS("IQ2_S", "IQ4_NL", .bits = 3, .group = 16, LATTICE(QD_IQ2_S))},
    {SUPER_BLOCKS("IQ2_XS", "IQ4_NL", .bits = 3, .group = 16, LATTICE(QD_IQ2_XS))},
    {SUPER_BLOCKS("IQ2_XXS", "IQ4_NL", .bits = 3, .group = 32, LATTICE(QD_IQ2_XXS))},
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
