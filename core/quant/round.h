/* From a target's weight to packed codes: what every way of rounding shares, and the plainest. */
#pragma once

#include "core/quant/recipe.h"

/* Puts the inverse transform into the weight, and makes room for its bands in `arena`. */
void qd_round_prepare(qd_arena *arena, qd_target *target);

/* Fills out.scales and out.zeros, by the clip search or else by the quantizer's own clips. */
void qd_fit_scales(qd_device *device, qd_quantized out, qd_mat weight, qd_quantizer quantizer,
                   bool clip_search, qd_mat importance);

/* Prepares, and rounds each weight to its nearest code. */
void qd_round_nearest(qd_arena *arena, qd_target *target, bool clip_search);

/* The embedding and the head, of which `linears` has those that have a grid, packed. */
qd_block *qd_round_tables(qd_device *device, const qd_weights *weights, const qd_recipe *recipe);

/* Makes room for a linear's codes: one band for each run of parts that have the same grid. */
void qd_add_bands(qd_linear *linear, qd_arena *arena, const qd_tensor_grids *assigned);
