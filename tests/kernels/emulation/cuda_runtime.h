/* Stands in for CUDA's header, with just what kernels/cuda uses, so that a host compiler builds and
 * runs those sources unchanged. Work is done when it is issued. */
#pragma once

#include "tests/kernels/emulation/ptx.h"
#include "tests/kernels/emulation/threads.h"

#include <cstring>
#include <math.h>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static /* blocks run one at a time */

inline void __syncthreads() {
    emulation::meet_block();
}

inline void __syncwarp() {
    emulation::meet_warp([](void *const *) {}, nullptr);
}

uint32_t __shfl_xor_sync(uint32_t mask, uint32_t value, int distance);

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t picks) {
    REQUIRE(!(picks & 0x8888)); /* the instruction gives these bits another meaning */
    uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t picked = 0;
    for (int i = 0; i < 4; i++)
        picked |= (uint32_t)(bytes >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
    return picked;
}

inline float __fsub_rn(float a, float b) {
    return a - b;
}

inline void atomicMax(int *at, int value) {
    *at = value > *at ? value : *at;
}

template <class T> struct alignas(2 * sizeof(T)) Vector2 { T x, y; };

template <class T> struct alignas(4 * sizeof(T)) Vector4 { T x, y, z, w; };

using float2 = Vector2<float>;
using uint2 = Vector2<uint32_t>;
using float4 = Vector4<float>;
using int4 = Vector4<int32_t>;
using uint4 = Vector4<uint32_t>;
using uchar4 = Vector4<uint8_t>;

enum cudaError_t {
    cudaSuccess,
    cudaErrorMemoryAllocation,
    cudaErrorInsufficientDriver,
    cudaErrorDevicesUnavailable,
    cudaErrorNoDevice,
    cudaErrorIllegalAddress
};
enum cudaDeviceAttr {
    cudaDevAttrComputeCapabilityMajor,
    cudaDevAttrComputeCapabilityMinor,
    cudaDevAttrComputeMode,
    cudaDevAttrMaxSharedMemoryPerBlockOptin,
    cudaDevAttrMemoryPoolsSupported
};
enum cudaComputeMode { cudaComputeModeDefault, cudaComputeModeProhibited };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaMemPoolAttr {
    cudaMemPoolAttrReleaseThreshold,
    cudaMemPoolAttrReservedMemCurrent,
    cudaMemPoolAttrUsedMemCurrent
};
enum { cudaStreamNonBlocking, cudaHostAllocDefault, cudaEventDisableTiming };

using cudaStream_t = struct Stream *;
using cudaEvent_t = struct Event *;
using cudaMemPool_t = struct Pool *;

struct cudaDeviceProp {
    const char *name;
    size_t totalGlobalMem;
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
};

const char *cudaGetErrorString(cudaError_t status);
cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaRuntimeGetVersion(int *version);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device);
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr which, int device);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaMemGetInfo(size_t *unused, size_t *total);
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which, void *value);
cudaError_t cudaMallocAsync(void **data, size_t bytes, cudaStream_t stream);
cudaError_t cudaFreeAsync(void *data, cudaStream_t stream);
cudaError_t cudaHostAlloc(void **data, size_t bytes, unsigned flags);
cudaError_t cudaMemsetAsync(void *data, int byte, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);

/* With one device and nothing in flight, these have nothing to do. */
constexpr auto succeed = [](auto...) { return cudaSuccess; };
constexpr auto cudaStreamCreateWithFlags = succeed, cudaDeviceGetDefaultMemPool = succeed,
               cudaMemPoolSetAttribute = succeed, cudaEventCreateWithFlags = succeed,
               cudaEventRecord = succeed, cudaEventSynchronize = succeed;

namespace emulation {

void allow_shared(const void *kernel, int bytes);
void launch(const void *kernel, const cudaLaunchConfig_t &config, Body body);

} // namespace emulation

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute, int bytes) {
    emulation::allow_shared((const void *)kernel, bytes);
    return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
    static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's parameters are limited");
    auto call = [&] { kernel(arguments...); };
    auto run = [](void *closure) { (*static_cast<decltype(call) *>(closure))(); };
    emulation::launch((const void *)kernel, *config, {run, &call});
    return cudaSuccess;
}
