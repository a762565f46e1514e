/* The open device, its one stream and its workspace, and the names of the operations. */
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/ptx.cuh"

#define QD_DEVICE __device__ __forceinline__

namespace gpu {

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared
#define QD_CUDA_DECLARE(name) __typeof__(*qd_backend.name) name;
QD_OPERATIONS(QD_CUDA_DECLARE)

constexpr int WARP = 32;
constexpr int THREADS = 256;          /* in a block, unless a kernel has reason to differ */
constexpr int MOST_GRID_ROWS = 65535; /* CUDA's limit on gridDim.y */

extern cudaStream_t stream;

/* Calls the fault handler. */
[[noreturn]] void fail(bool out_of_memory, const char *what, const char *why);
void check(cudaError_t status, const char *what);

/* Whether a block can have so much dynamic shared memory beside a reduction's. */
bool fits_shared(int64_t bytes);

/* One of a few buffers that only grow. Its contents last until the operation returns. */
constexpr int WORKSPACES = 3;
void *workspace_bytes(int slot, int64_t bytes);

template <class T> T *workspace(int slot, int64_t count) {
    return static_cast<T *>(workspace_bytes(slot, count * (int64_t)sizeof(T)));
}

struct Grid {
    int64_t x, y = 1, z = 1;
};

/* An empty grid launches nothing. */
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Grid grid, int threads, int64_t shared_bytes,
            Arguments... arguments) {
    if (!grid.x || !grid.y || !grid.z)
        return;
    if (shared_bytes)
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   (int)shared_bytes),
              "reserving shared memory");
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)grid.x, (unsigned)grid.y, (unsigned)grid.z);
    config.blockDim = dim3((unsigned)threads);
    config.dynamicSmemBytes = (size_t)shared_bytes;
    config.stream = stream;
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

QD_INLINE int64_t round_up(int64_t x, int64_t multiple) {
    return qd_ceil_div(x, multiple) * multiple;
}

/* The least power of two that reaches x, or else `most`. */
QD_INLINE int power_of_two(int64_t x, int most) {
    int power = 1;
    while (power < x && power < most)
        power *= 2;
    return power;
}

QD_INLINE bool is_aligned(const void *pointer, uintptr_t bytes) {
    return (uintptr_t)pointer % bytes == 0;
}

template <class T> QD_INLINE T *row_of(const qd_mat &m, int64_t row) {
#ifndef __CUDACC__ /* emulated: the CPU back end cannot tell when a caller mixes fp32 and work up  \
                    */
    REQUIRE(qd_type_size(m.type) == sizeof(T));
#endif
    return static_cast<T *>(m.data) + row * m.stride;
}

} // namespace gpu
