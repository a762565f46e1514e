/* The functions of kernels/cuda/ptx.cuh, which describes them. */
#pragma once

#include <cstdint>

namespace gpu {

void *shared_space();
uint32_t narrow_pair(float low, float high);
void prefetch(const void *global);
void copy_async(void *shared, const void *global);
void wait_for_copies();
template <bool TRANSPOSE> void ldmatrix(uint32_t (&out)[4], const uint16_t *row);
void mma(float *c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

} // namespace gpu
