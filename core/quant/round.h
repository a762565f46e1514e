/* From a target's weight to packed codes: what every way of rounding shares, and the plainest. */
#pragma once

#include "core/quant/recipe.h"

/* Puts the inverse transform into the weight, and makes room for its bands in `arena`. */
void qd_round_prepare(qd_arena *arena, qd_target *target);

/* The target for some of its experts, whose linear is `group`. Takes scratch. Once they are
 * rounded, call qd_linear_save_codes. */
qd_target qd_target_group(qd_linear *group, qd_device *device, const qd_target *target,
                          int32_t first, int32_t count);

/* Fills `packed`. Without a search, scales come from the quantizer's own clips. */
void qd_round_rows(qd_device *device, qd_packed packed, qd_mat weight, qd_quantizer quantizer,
                   qd_block_rounding how);

/* Rounds each weight to its nearest code. The first is for a linear that is prepared and held. */
void qd_round_bands(qd_device *device, const qd_target *target, bool clip_search);
void qd_round_nearest(qd_arena *arena, qd_target *target, bool clip_search);

/* Makes room for a linear's codes: one band for each run of parts that have the same grid. */
void qd_add_bands(qd_linear *linear, qd_arena *arena, const qd_tensor_grids *assigned);
