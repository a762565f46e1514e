/* Warp-wide instructions and asynchronous copies, with the register layouts of the PTX manual. */
#include "kernels/math/scalar.h"
#include "tests/kernels/emulation/cuda_runtime.h"

#include <vector>

using namespace emulation;

namespace {

struct Shuffle {
    uint32_t value, result;
    int distance;
};

void run_shuffle(void *const *operands) {
    for (int lane = 0; lane < LANES; lane++) {
        auto *own = static_cast<Shuffle *>(operands[lane]);
        own->result = static_cast<Shuffle *>(operands[lane ^ own->distance])->value;
    }
}

struct Load {
    uint32_t *out;
    const uint16_t *row;
};

template <bool TRANSPOSE> void run_ldmatrix(void *const *operands) {
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < LANES; lane++)
        memcpy(matrices[lane / 8][lane % 8], static_cast<Load *>(operands[lane])->row, 16);
    for (int lane = 0; lane < LANES; lane++) {
        int row = lane / 4, col = lane % 4 * 2;
        uint32_t *out = static_cast<Load *>(operands[lane])->out;
        for (const auto &m : matrices)
            *out++ = TRANSPOSE ? m[col][row] | (uint32_t)m[col + 1][row] << 16
                               : m[row][col] | (uint32_t)m[row][col + 1] << 16;
    }
}

struct Multiply {
    float *c;
    const uint32_t *a;
    uint32_t b[2];
};

void run_mma(void *const *operands) {
    float a[16][16], b[16][8], c[16][8] = {};
    for (int lane = 0; lane < LANES; lane++) {
        const auto *own = static_cast<Multiply *>(operands[lane]);
        int group = lane / 4, pair = lane % 4 * 2;
        for (int i = 0; i < 8; i++)
            a[group + (i & 2 ? 8 : 0)][pair + (i & 1) + (i & 4 ? 8 : 0)] =
                qd_bf16_widen((uint16_t)(own->a[i / 2] >> i % 2 * 16));
        for (int i = 0; i < 4; i++)
            b[pair + (i & 1) + (i & 2 ? 8 : 0)][group] =
                qd_bf16_widen((uint16_t)(own->b[i / 2] >> i % 2 * 16));
    }
    for (int i = 0; i < 16; i++)
        for (int k = 0; k < 16; k++)
            for (int j = 0; j < 8; j++)
                c[i][j] += a[i][k] * b[k][j];
    for (int lane = 0; lane < LANES; lane++)
        for (int i = 0; i < 4; i++)
            static_cast<Multiply *>(operands[lane])->c[i] +=
                c[lane / 4 + (i & 2 ? 8 : 0)][lane % 4 * 2 + (i & 1)];
}

struct Copy {
    void *to;
    const void *from;
};

std::vector<Copy> in_flight[MOST_THREADS];

bool is_vector(const void *data) {
    return (uintptr_t)data % 16 == 0;
}

} // namespace

uint32_t __shfl_xor_sync(uint32_t mask, uint32_t value, int distance) {
    REQUIRE(mask == UINT32_MAX && distance < LANES);
    Shuffle operands = {value, 0, distance};
    meet_warp(run_shuffle, &operands);
    return operands.result;
}

namespace gpu {

void *shared_space() {
    return shared_memory();
}

uint32_t narrow_pair(float low, float high) {
    return qd_bf16_narrow(low) | (uint32_t)qd_bf16_narrow(high) << 16;
}

void prefetch(const void *global) {
    REQUIRE(is_global(global, 1));
}

/* The destination holds NaN until the wait. */
void copy_async(void *shared, const void *global) {
    REQUIRE(is_shared(shared, 16) && is_vector(shared));
    REQUIRE(is_global(global, 16) && is_vector(global));
    in_flight[threadIdx.x].push_back({memset(shared, -1, 16), global});
}

void wait_for_copies() {
    for (Copy copy : in_flight[threadIdx.x])
        memcpy(copy.to, copy.from, 16);
    in_flight[threadIdx.x].clear();
}

template <bool TRANSPOSE> void ldmatrix(uint32_t (&out)[4], const uint16_t *row) {
    REQUIRE(is_shared(row, 16) && is_vector(row));
    Load operands = {out, row};
    meet_warp(run_ldmatrix<TRANSPOSE>, &operands);
}

template void ldmatrix<false>(uint32_t (&)[4], const uint16_t *);
template void ldmatrix<true>(uint32_t (&)[4], const uint16_t *);

void mma(float *c, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    Multiply operands = {c, a, {b0, b1}};
    meet_warp(run_mma, &operands);
}

} // namespace gpu
