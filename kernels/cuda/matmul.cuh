#pragma once

#include "kernels/cuda/device.cuh"

namespace gpu {

/* c (i32) = a b^T, where the bytes of a and b are signed. All sides and strides are multiples of
 * INTEGER_MULTIPLE, and the data is aligned to as many bytes. */
constexpr int64_t INTEGER_MULTIPLE = 16;
void matmul_bytes(qd_mat c, qd_mat a, qd_mat b);

/* matmul or matmul_bytes without the library, for what that refuses. No side is empty. */
void matmul_fallback(qd_mat c, qd_mat a, qd_mat b, int flags);

/* Bytes laid out as for matmul_bytes, with any number of rows, and an aligned scale for each. */
struct ScaledBytes {
    qd_mat bytes;
    float *scales;
};

/* Whether the library has matmul_fp8 for this GPU and these shapes. It reads no data. */
bool offers_fp8(qd_mat c, ScaledBytes a, ScaledBytes b);
/* c (real) = a b^T, or +=, where the bytes are E4M3 numbers. Returns false, with c unchanged,
 * if the library refuses after all. */
bool matmul_fp8(qd_mat c, ScaledBytes a, ScaledBytes b, bool accumulate);

/* c += a b^T in true fp32, for each of `count` matrices stacked in c and in a. Their b's start
 * `b_step` rows apart. No side is empty. */
void add_stacked_products(qd_mat c, qd_mat a, qd_mat b, int64_t count, int64_t b_step);

} // namespace gpu
