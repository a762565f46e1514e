/* The Kronecker factors of transforms: their sizes and starting values. */
#pragma once

#include "core/model/arch.h"
#include "kernels/backend.h"

/* Sets only `a` and `c`: heads by head size for attention's output, and otherwise the closest
 * factors of equal parity, or just the closest where the width is 2 mod 4. */
qd_transform qd_factors_of(const qd_arch *arch, qd_shape shape);

/* Fills an n x n matrix on the host, uniformly over the orthogonal ones. */
void qd_random_orthogonal(float *matrix, int64_t n, uint64_t key);
