/* The CUDA back end's table, and finding, opening and allocating on a device. */
#include "kernels/cuda/device.cuh"

#include <stdio.h>
#include <stdlib.h>

namespace gpu {

cudaStream_t stream;

namespace {

constexpr int OLDEST_MAJOR = 8;           /* the first with bf16 tensor cores */
constexpr int64_t REDUCTION_BYTES = 1024; /* the most static shared memory in a tiled kernel */

qd_fault_handler *on_fault;
cudaMemPool_t pool;
int64_t shared_limit;

int attribute(cudaDeviceAttr which, int index) {
    int value = 0;
    return cudaDeviceGetAttribute(&value, which, index) == cudaSuccess ? value : 0;
}

/* CUDA gives a version as 1000 major + 10 minor, and the driver's as 0 where there is none. */
const char *explain_no_devices(cudaError_t status) {
    static char why[256];
    int driver = 0, runtime = 0;
    cudaDriverGetVersion(&driver);
    cudaRuntimeGetVersion(&runtime);
    int major = runtime / 1000, minor = runtime % 1000 / 10;
    if (!driver)
        snprintf(why, sizeof why,
                 "the NVIDIA driver's libcuda.so.1 cannot be loaded, and this build's CUDA %d.%d "
                 "needs it; install the driver",
                 major, minor);
    else
        snprintf(why, sizeof why, "%s (the driver is for CUDA %d.%d, and this build has %d.%d)%s",
                 cudaGetErrorString(status), driver / 1000, driver % 1000 / 10, major, minor,
                 status == cudaErrorInsufficientDriver ? "; upgrade the driver" : "");
    return why;
}

int64_t pool_bytes(cudaMemPoolAttr which) {
    uint64_t bytes = 0;
    check(cudaMemPoolGetAttribute(pool, which, &bytes), "measuring the memory pool");
    return (int64_t)bytes;
}

} // namespace

void fail(bool out_of_memory, const char *what, const char *why) {
    char message[256];
    snprintf(message, sizeof message, "CUDA failed while %s: %s", what, why);
    on_fault(out_of_memory, message);
    abort();
}

void check(cudaError_t status, const char *what) {
    if (status != cudaSuccess)
        fail(status == cudaErrorMemoryAllocation, what, cudaGetErrorString(status));
}

int count(const char **why) {
    int devices = 0;
    cudaError_t status = cudaGetDeviceCount(&devices);
    if (status == cudaSuccess && !devices)
        status = cudaErrorNoDevice;
    *why = status == cudaSuccess ? NULL : explain_no_devices(status);
    return *why ? 0 : devices;
}

int64_t describe(int index, char *name, size_t size) {
    cudaDeviceProp properties;
    bool known = cudaGetDeviceProperties(&properties, index) == cudaSuccess;
    snprintf(name, size, "%s", known ? properties.name : "unknown GPU");
    return known ? (int64_t)properties.totalGlobalMem : 0;
}

const char *why_unfit(int index) {
    static char why[96];
    int major = attribute(cudaDevAttrComputeCapabilityMajor, index);
    if (major < OLDEST_MAJOR) {
        snprintf(why, sizeof why, "its compute capability is %d.%d, and quantd needs %d.0 or above",
                 major, attribute(cudaDevAttrComputeCapabilityMinor, index), OLDEST_MAJOR);
        return why;
    }
    if (!attribute(cudaDevAttrMemoryPoolsSupported, index))
        return "it lacks the memory pools that quantd allocates from, as some virtual GPUs do";
    if (attribute(cudaDevAttrComputeMode, index) == cudaComputeModeProhibited)
        return "its compute mode is Prohibited, which `nvidia-smi -c DEFAULT` undoes";
    return NULL;
}

void open(int index, qd_fault_handler *fault) {
    const char *what = "opening the GPU";
    on_fault = fault;
    if (const char *why = why_unfit(index))
        fail(false, what, why);
    /* This makes a context, which takes some hundred MB. No setting of a job's would help. */
    cudaError_t status = cudaSetDevice(index);
    if (status == cudaErrorMemoryAllocation)
        fail(false, what, "other programs have filled its memory");
    if (status == cudaErrorDevicesUnavailable)
        fail(false, what, "it is busy, as when another program holds it in exclusive mode");
    check(status, what);
    shared_limit = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index);
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), what);
    /* By default the pool gives freed memory back to the driver at every wait. */
    uint64_t keep_all = UINT64_MAX;
    check(cudaDeviceGetDefaultMemPool(&pool, index), what);
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all), what);
}

int64_t free_bytes() {
    size_t unused = 0, total = 0;
    check(cudaMemGetInfo(&unused, &total), "measuring free memory");
    int64_t pooled =
        pool_bytes(cudaMemPoolAttrReservedMemCurrent) - pool_bytes(cudaMemPoolAttrUsedMemCurrent);
    return (int64_t)unused + pooled;
}

void *alloc(int64_t bytes) {
    void *data = NULL;
    check(cudaMallocAsync(&data, (size_t)QD_MAX(bytes, 1), stream), "allocating GPU memory");
    return data;
}

void free(void *data) {
    if (data)
        check(cudaFreeAsync(data, stream), "freeing GPU memory");
}

void wait() {
    check(cudaStreamSynchronize(stream), "running kernels");
}

bool fits_shared(int64_t bytes) {
    return bytes + REDUCTION_BYTES <= shared_limit;
}

void *workspace_bytes(int slot, int64_t bytes) {
    static void *buffers[WORKSPACES];
    static int64_t sizes[WORKSPACES];
    if (!buffers[slot] || bytes > sizes[slot]) {
        free(buffers[slot]);
        buffers[slot] = alloc(bytes);
        sizes[slot] = bytes;
    }
    return buffers[slot];
}

} // namespace gpu

#define ENTRY(name) .name = gpu::name,
const qd_ops qd_backend = {
    .version = QD_BACKEND_VERSION, .work_type = QD_BF16, QD_OPERATIONS(ENTRY)};
