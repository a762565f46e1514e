#pragma once

#include "kernels/cuda/device.cuh"

namespace gpu {

/* c (i32) = a b^T, where the bytes of a and b are signed. All sides and strides are multiples of
 * INTEGER_MULTIPLE, and the data is aligned to as many bytes. */
constexpr int64_t INTEGER_MULTIPLE = 16;
void matmul_bytes(qd_mat c, qd_mat a, qd_mat b);

} // namespace gpu
