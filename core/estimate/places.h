/* A layer of attention and a feed-forward sublayer, seen as six places for linears. */
#pragma once

#include "core/quant/recipe.h"

enum { QD_QKV, QD_OUT, QD_GATE_UP, QD_DOWN, QD_EXPERT_GATE_UP, QD_EXPERT_DOWN, QD_SITES };

typedef struct {
    int32_t first, count;
} qd_layer_range;

typedef struct {
    const qd_tensor_spec *spec;
    int32_t layer, site, experts;
    int64_t rows, cols; /* no rows where the layer has nothing there */
} qd_place_shape;

static inline qd_place_shape qd_shape_at(const qd_arch *arch, int32_t place) {
    int32_t site = place % QD_SITES, second = site >= QD_GATE_UP;
    const qd_tensor_spec *spec =
        arch->sublayers[place / QD_SITES * 2 + second].linears[site - 2 * second];
    return spec ? (qd_place_shape){spec,
                                   spec->layer,
                                   site,
                                   spec->shape.experts,
                                   spec->shape.rows,
                                   spec->shape.cols}
                : (qd_place_shape){.site = site, .experts = 1};
}

static inline qd_layer_range qd_block_layers(const qd_arch *arch, int32_t index) {
    return (qd_layer_range){arch->blocks[index].first_layer, arch->blocks[index].layer_count};
}

static inline qd_grid qd_grid_at(const qd_recipe *recipe, qd_place_shape shape) {
    return recipe->assignment->tensors[shape.spec->index].parts[0].grid;
}
