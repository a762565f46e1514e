/* One device with an H100's limits, whose memory is the host's. QD_EMULATED_SHARED_KB sets another
 * limit on a block's shared memory, and makes it a GPU of the generation before.
 * QD_EMULATED_FAULTS names a folder: while it has a file "full" allocations fail, and while it has
 * a file "broken" kernels do. With "taken-N", device N has almost no free memory.
 * QD_EMULATED_DEVICES makes more devices, of which a process uses one. */
#include "tests/kernels/emulation/cuda_runtime.h"

#include <cstdlib>
#include <map>
#include <string>
#include <unistd.h>

namespace {

constexpr size_t DEVICE_BYTES = (size_t)8 << 30;
constexpr size_t SHARED_UNASKED = 48 << 10; /* what a kernel may have without asking */

/* Never destroyed: a device's memory outlives the code that uses it. */
auto &allocations = *new std::map<const char *, size_t>;
size_t allocated;
int current_device;
std::map<const void *, size_t> shared_allowed;

int shared_limit() {
    const char *kilobytes = getenv("QD_EMULATED_SHARED_KB");
    return (kilobytes ? (int)strtol(kilobytes, nullptr, 10) : 227) << 10;
}

bool has_fault(const char *name) {
    const char *folder = getenv("QD_EMULATED_FAULTS");
    return folder && access((std::string(folder) + "/" + name).c_str(), F_OK) == 0;
}

} // namespace

bool emulation::is_global(const void *data, size_t bytes) {
    const char *start = static_cast<const char *>(data);
    auto next = allocations.upper_bound(start);
    if (next == allocations.begin())
        return false;
    auto [base, size] = *--next;
    return start + bytes <= base + size;
}

void emulation::allow_shared(const void *kernel, int bytes) {
    REQUIRE(bytes <= shared_limit());
    shared_allowed[kernel] = (size_t)bytes;
}

void emulation::launch(const void *kernel, const cudaLaunchConfig_t &config, Body body) {
    dim3 grid = config.gridDim, block = config.blockDim;
    REQUIRE(grid.x && grid.y && grid.z && grid.x <= INT32_MAX && grid.y < 65536 && grid.z < 65536);
    REQUIRE(block.x && block.x <= MOST_THREADS && block.x % LANES == 0 && block.y * block.z == 1);
    REQUIRE(config.dynamicSmemBytes <=
            shared_allowed.try_emplace(kernel, SHARED_UNASKED).first->second);
    run_grid(grid, block, config.dynamicSmemBytes, body);
}

const char *cudaGetErrorString(cudaError_t status) {
    if (status == cudaErrorIllegalAddress)
        return "an illegal memory access was encountered";
    return status == cudaErrorMemoryAllocation ? "out of memory" : "no error";
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
    return has_fault("broken") ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    const char *devices = getenv("QD_EMULATED_DEVICES");
    *count = devices ? (int)strtol(devices, nullptr, 10) : 1;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int) {
    *properties = {"emulated GPU", DEVICE_BYTES};
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr which, int) {
    int major = getenv("QD_EMULATED_SHARED_KB") ? 8 : 9;
    *value = which == cudaDevAttrComputeCapabilityMajor ? major : shared_limit();
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *unused, size_t *total) {
    bool taken = has_fault(("taken-" + std::to_string(current_device)).c_str());
    *unused = taken ? 1 << 10 : DEVICE_BYTES - allocated;
    *total = DEVICE_BYTES;
    return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *value) {
    *static_cast<uint64_t *>(value) = allocated;
    return cudaSuccess;
}

cudaError_t cudaMallocAsync(void **data, size_t bytes, cudaStream_t) {
    if (bytes > DEVICE_BYTES - allocated || has_fault("full") || posix_memalign(data, 256, bytes))
        return cudaErrorMemoryAllocation;
    allocations[static_cast<char *>(memset(*data, -1, bytes))] = bytes; /* NaN until written */
    allocated += bytes;
    return cudaSuccess;
}

cudaError_t cudaFreeAsync(void *data, cudaStream_t) {
    auto allocation = allocations.extract(static_cast<char *>(data));
    REQUIRE(!allocation.empty());
    allocated -= allocation.mapped();
    free(data);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **data, size_t bytes, unsigned) {
    *data = malloc(bytes);
    return *data ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaMemsetAsync(void *data, int byte, size_t bytes, cudaStream_t) {
    REQUIRE(emulation::is_global(data, bytes));
    memset(data, byte, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
    REQUIRE(emulation::is_global(to, bytes) == (kind == cudaMemcpyHostToDevice));
    REQUIRE(emulation::is_global(from, bytes) == (kind == cudaMemcpyDeviceToHost));
    memcpy(to, from, bytes);
    return cudaSuccess;
}
