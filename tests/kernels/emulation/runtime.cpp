/* One device with an H100's limits, whose memory is the host's. QD_EMULATED_SHARED_KB sets another
 * limit on a block's shared memory, and makes it a GPU of the generation before.
 * QD_EMULATED_DEVICES makes more devices, of which a process uses one.
 * QD_EMULATED_DRIVER is the driver's CUDA version, such as 12040, or 0 for no driver.
 * QD_EMULATED_FAULTS names a folder, whose files take effect while they are there:
 *
 *   full, broken       allocations fail; kernels do
 *   taken-N, held-N    device N cannot be opened: it is full; it is in exclusive use
 *   free-N             holds the bytes that other programs leave of it
 *   old-N, poolless-N, prohibited-N    it is of capability 7.5; has no pools; allows no context */
#include "tests/kernels/emulation/cuda_runtime.h"

#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <unistd.h>

namespace {

constexpr size_t DEVICE_BYTES = (size_t)8 << 30;
constexpr size_t CODE_BYTES = 256 << 20; /* libraries load it once they are used */
constexpr int RUNTIME_VERSION = 13000;
constexpr size_t SHARED_UNASKED = 48 << 10; /* what a kernel may have without asking */

/* Never destroyed: a device's memory outlives the code that uses it. */
auto &allocations = *new std::map<const char *, size_t>;
size_t allocated;
int current_device;
std::map<const void *, size_t> shared_allowed;

int setting(const char *name, int otherwise) {
    const char *value = getenv(name);
    return value ? (int)strtol(value, nullptr, 10) : otherwise;
}

int shared_limit() {
    return setting("QD_EMULATED_SHARED_KB", 227) << 10;
}

std::string fault_path(const char *name, int device) {
    const char *folder = getenv("QD_EMULATED_FAULTS");
    std::string suffix = device < 0 ? "" : "-" + std::to_string(device);
    return folder ? std::string(folder) + "/" + name + suffix : "";
}

bool has_fault(const char *name, int device = -1) {
    return access(fault_path(name, device).c_str(), F_OK) == 0;
}

size_t unused_bytes() {
    size_t left = DEVICE_BYTES, used = allocated + (allocated ? CODE_BYTES : 0);
    std::ifstream(fault_path("free", current_device)) >> left;
    return left > used ? left - used : 0;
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
    switch (status) {
    case cudaSuccess:
        return "no error";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInsufficientDriver:
        return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorDevicesUnavailable:
        return "CUDA-capable device(s) is/are busy or unavailable";
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    default:
        return "an illegal memory access was encountered";
    }
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
    return has_fault("broken") ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = setting("QD_EMULATED_DRIVER", RUNTIME_VERSION);
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = RUNTIME_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (setting("QD_EMULATED_DRIVER", RUNTIME_VERSION) < RUNTIME_VERSION)
        return cudaErrorInsufficientDriver;
    *count = setting("QD_EMULATED_DEVICES", 1);
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
    current_device = device;
    if (has_fault("held", device) || has_fault("prohibited", device))
        return cudaErrorDevicesUnavailable;
    return has_fault("taken", device) ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int) {
    *properties = {"emulated GPU", DEVICE_BYTES};
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr which, int device) {
    bool old = has_fault("old", device);
    switch (which) {
    case cudaDevAttrComputeCapabilityMajor:
        *value = getenv("QD_EMULATED_SHARED_KB") ? 8 : 9;
        *value = old ? 7 : *value;
        break;
    case cudaDevAttrComputeCapabilityMinor:
        *value = old ? 5 : 0;
        break;
    case cudaDevAttrComputeMode:
        *value =
            has_fault("prohibited", device) ? cudaComputeModeProhibited : cudaComputeModeDefault;
        break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
        *value = shared_limit();
        break;
    case cudaDevAttrMemoryPoolsSupported:
        *value = !has_fault("poolless", device);
        break;
    }
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *unused, size_t *total) {
    *unused = unused_bytes();
    *total = DEVICE_BYTES;
    return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *value) {
    *static_cast<uint64_t *>(value) = allocated;
    return cudaSuccess;
}

cudaError_t cudaMallocAsync(void **data, size_t bytes, cudaStream_t) {
    if (bytes > unused_bytes() || has_fault("full") || posix_memalign(data, 256, bytes))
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
