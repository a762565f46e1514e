/* QuaRot: a model that computes the same function with its outliers spread out. */
#pragma once

#include "core/quant/recipe.h"

/* A view of `source`, which it borrows. Each norm's gain is folded into the weights after it, the
 * state is turned by a Hadamard matrix with random signs, and each head's values by a plain one.
 * Its head is never tied. */
qd_weights *qd_rotated_weights(const qd_weights *source, qd_device *device, uint64_t seed);

/* Adds the run-time Hadamards that quantized activations need: across heads, and before each down
 * projection. */
void qd_targets_rotate_inputs(qd_targets targets, uint64_t seed);
