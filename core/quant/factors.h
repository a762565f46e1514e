/* The Kronecker factors of transforms: their sizes and starting values. */
#pragma once

#include "core/model/arch.h"

/* Sets only `a` and `c`: heads by head size for attention's output, and otherwise the closest
 * factors of equal parity, or just the closest where the width is 2 mod 4. */
qd_transform qd_factors_of(const qd_tensor_spec *linear);
/* Refuses a model with a width whose factors are too large. */
bool qd_check_factors(const qd_arch *arch, qd_error *err);

/* Fills an n x n matrix on the host, uniformly over the orthogonal ones. */
void qd_random_orthogonal(float *matrix, int64_t n, uint64_t key);

/* Sets `a` and `c` to the closest factors of `width` that have Hadamard matrices, if any do. */
qd_transform qd_hadamard_factors(int32_t width);
/* Fills an orthogonal n x n matrix on the host: a Hadamard matrix over sqrt(n), by Sylvester's and
 * Paley's constructions, or a random one for a size that they do not reach. */
void qd_hadamard(float *matrix, int32_t n, uint64_t key);
