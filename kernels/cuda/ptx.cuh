/* All the inline PTX, for compute capability 8.0 and up. Where a host compiler builds these
 * sources, tests/kernels/emulation supplies the same functions. */
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

#ifdef __CUDACC__
namespace gpu {

/* The launch's dynamic shared memory. */
__device__ __forceinline__ void *shared_space() {
    extern __shared__ uint4 space[];
    return space;
}

__device__ __forceinline__ uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Two values as qd_bf16_narrow rounds them, `low` at the lower address. */
__device__ __forceinline__ uint32_t narrow_pair(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ __forceinline__ void prefetch(const void *global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

/* 16 aligned bytes, which have arrived once the same thread returns from wait_for_copies. */
__device__ __forceinline__ void copy_async(void *shared, const void *global) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
                 "l"(__cvta_generic_to_global(global))
                 : "memory");
}

__device__ __forceinline__ void wait_for_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Loads four 8 x 8 matrices from shared memory. Lane 8 q + i points at the 16 aligned bytes of row
 * i of matrix q. Lane 4 g + t gets in out[q] columns 2 t and 2 t + 1 of its row g, or of its
 * transpose's. */
template <bool TRANSPOSE>
__device__ __forceinline__ void ldmatrix(uint32_t (&out)[4], const uint16_t *row) {
    if constexpr (TRANSPOSE)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                     : "r"(shared_address(row))
                     : "memory");
}

/* C (16 x 8) += A (16 x 16) B (16 x 8). Lane 4 g + t holds
 *   a[q]:   row g + 8 (q % 2), columns 2 t + 8 (q / 2) and the next
 *   b0, b1: column g, rows 2 t and the next, and 8 further down
 *   c[e]:   row g + 8 (e / 2), column 2 t + e % 2 */
__device__ __forceinline__ void mma(float *c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

} // namespace gpu
#endif
