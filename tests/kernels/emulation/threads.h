/* A grid's threads, as fibers on the calling thread. */
#pragma once

#include <cstddef>
#include <cstdint>

struct dim3 {
    unsigned x, y, z;

    dim3(unsigned across = 1, unsigned down = 1, unsigned deep = 1) : x(across), y(down), z(deep) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

/* A rule of the hardware or of a library. Breaking it ends the program. */
#define REQUIRE(rule) ((rule) ? (void)0 : emulation::broken(#rule, __FILE__, __LINE__))

namespace emulation {

constexpr int LANES = 32, MOST_THREADS = 1024;

[[noreturn]] void broken(const char *rule, const char *file, int line);

struct Body {
    void (*run)(void *closure);
    void *closure;
};

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, Body body);

/* The running block's dynamic shared memory. */
void *shared_memory();
bool is_shared(const void *data, size_t bytes);
/* Whether the bytes lie within one device allocation. */
bool is_global(const void *data, size_t bytes);

/* Waits for the whole block. */
void meet_block();
/* Waits for the whole warp to name the same instruction, which then runs once on their operands. */
using Instruction = void (*)(void *const *operands);
void meet_warp(Instruction instruction, void *operands);

} // namespace emulation
