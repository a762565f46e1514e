/* Each warp runs as far as it can before the next one starts, and the order of warps and lanes
 * changes from block to block. A missing barrier so shows as a wrong or an unrepeatable result. */
#include "tests/kernels/emulation/threads.h"

#include "kernels/math/random.h"

#include <cstdio>
#include <cstdlib>
#include <ucontext.h>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulation {
namespace {

constexpr size_t STACK_BYTES = 64 << 10;

/* For __builtin_setjmp. swapcontext would make a system call at every switch. */
using Context = void *[5];

enum State { AT_INSTRUCTION, AT_BARRIER, DONE };

struct Fiber {
    Context context;
    State state;
    Instruction instruction;
};

Context scheduler;
Fiber fibers[MOST_THREADS];
void *operands_of[MOST_THREADS];
Body running;
char *shared;
size_t shared_size;

[[gnu::noinline, gnu::no_sanitize_address]] void jump(Context to) {
    __builtin_longjmp(to, 1);
}

[[gnu::no_sanitize_address]] void save_and_jump(Context from, Context to) {
    if (!__builtin_setjmp(from))
        jump(to);
}

/* Opaque, so that callers assume nothing about what survives the call. */
void (*volatile const transfer)(Context from, Context to) = save_and_jump;

void pause(State state, Instruction instruction) {
    Fiber &fiber = fibers[threadIdx.x];
    fiber.state = state;
    fiber.instruction = instruction;
    transfer(fiber.context, scheduler);
}

/* A fiber serves the same thread of every block. */
void serve() {
    for (;;) {
        pause(DONE, nullptr);
        running.run(running.closure);
    }
}

[[gnu::noinline]] void start_fiber(char *stack) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack, 0, STACK_BYTES};
    makecontext(&context, serve, 0);
    if (!__builtin_setjmp(scheduler))
        setcontext(&context);
}

void start_fibers(unsigned count) {
    /* The odd size keeps the stacks' tops out of each other's cache sets. */
    static char stacks[MOST_THREADS][STACK_BYTES + 320];
    for (static unsigned started = 0; started < count; started++) {
        threadIdx.x = started;
        start_fiber(stacks[started]);
    }
}

/* To its next barrier or its end. */
State run_warp(unsigned first, bool backward) {
    for (;;) {
        for (unsigned i = 0; i < LANES; i++) {
            threadIdx.x = first + (backward ? LANES - 1 - i : i);
            transfer(scheduler, fibers[threadIdx.x].context);
        }
        const Fiber &leader = fibers[first];
        for (unsigned i = first; i < first + LANES; i++)
            REQUIRE(fibers[i].state == leader.state && fibers[i].instruction == leader.instruction);
        if (leader.state != AT_INSTRUCTION)
            return leader.state;
        leader.instruction(&operands_of[first]);
    }
}

void run_block() {
    static uint64_t blocks;
    bool backward = qd_key(0, blocks++) & 1;
    unsigned warps = blockDim.x / LANES, done = 0;
    while (!done) {
        for (unsigned i = 0; i < warps; i++)
            done += run_warp((backward ? warps - 1 - i : i) * LANES, backward) == DONE;
        REQUIRE(done == 0 || done == warps);
    }
}

} // namespace

void broken(const char *rule, const char *file, int line) {
    fprintf(stderr, "%s:%d: a GPU requires %s\n", file, line, rule);
    abort();
}

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, Body body) {
    start_fibers(block.x);
    gridDim = grid;
    blockDim = block;
    running = body;
    std::vector<char> space(shared_bytes);
    shared = space.data();
    shared_size = shared_bytes;
    for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) {
                space.assign(shared_bytes, -1); /* NaN in every float type */
                run_block();
            }
}

void *shared_memory() {
    return shared;
}

bool is_shared(const void *data, size_t bytes) {
    return data >= shared && static_cast<const char *>(data) + bytes <= shared + shared_size;
}

void meet_block() {
    pause(AT_BARRIER, nullptr);
}

void meet_warp(Instruction instruction, void *operands) {
    operands_of[threadIdx.x] = operands;
    pause(AT_INSTRUCTION, instruction);
}

} // namespace emulation
