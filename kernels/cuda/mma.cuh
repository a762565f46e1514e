/* A warp's tensor-core products, in blocks of 16 x 16. Every product is M N^T, where either side
 * may be stored transposed. */
#pragma once

#include "kernels/cuda/quad.cuh"

namespace gpu {

constexpr int SIDE = 16;

QD_DEVICE int lane() {
    return (int)threadIdx.x % WARP;
}

QD_DEVICE int warp() {
    return (int)threadIdx.x / WARP;
}

/* A bf16 matrix whose sides are multiples of 16. */
struct Tile {
    uint16_t *data;
    int pitch;

    QD_DEVICE uint16_t *at(int row, int col) const {
        return data + (row * pitch + col);
    }
};

/* 16 spare bytes in a row put the 8 rows that ldmatrix reads at once in different banks. */
__host__ __device__ constexpr int pitch_for(int cols) {
    return cols + 8;
}

/* A lane holds four pairs of neighbours from a block, operand and sums alike. */
constexpr int PAIRS = 4;

QD_DEVICE int pair_row(int pair) {
    return lane() / 4 + pair % 2 * 8;
}

QD_DEVICE int pair_col(int pair) {
    return lane() % 4 * 2 + pair / 2 * 8;
}

struct Operand {
    uint32_t pairs[PAIRS];
};

struct Sums {
    float v[2 * PAIRS];
};

/* Unrolled, so that arrays indexed by it stay in registers. */
template <int COUNT, class F> QD_DEVICE void repeat(F f) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        f(i);
}

QD_DEVICE Operand operand_of(const Sums &sums) {
    Operand m;
    repeat<PAIRS>([&](int p) { m.pairs[p] = narrow_pair(sums.v[2 * p], sums.v[2 * p + 1]); });
    return m;
}

enum Storage { STRAIGHT, TRANSPOSED };

/* The block at (row, col) of a tile or of its transpose. The tile is in SHARED or global memory. */
template <Storage STORAGE, bool SHARED = true>
QD_DEVICE Operand operand_at(Tile tile, int row, int col) {
    Operand m;
    if constexpr (SHARED) {
        int down = lane() / 8 % 2 * 8, across = lane() / 16 * 8, within = lane() % 8;
        ldmatrix<STORAGE == TRANSPOSED>(m.pairs, STORAGE == TRANSPOSED
                                                     ? tile.at(col + across + within, row + down)
                                                     : tile.at(row + down + within, col + across));
    } else {
        repeat<PAIRS>([&](int p) {
            int i = row + pair_row(p), j = col + pair_col(p);
            m.pairs[p] = STORAGE == TRANSPOSED ? *tile.at(j, i) | (uint32_t)*tile.at(j + 1, i) << 16
                                               : *reinterpret_cast<uint32_t *>(tile.at(i, j));
        });
    }
    return m;
}

/* sums += m n^T */
QD_DEVICE void multiply(Sums &sums, const Operand &m, const Operand &n) {
    mma(sums.v, m.pairs, n.pairs[0], n.pairs[2]);
    mma(sums.v + 4, m.pairs, n.pairs[1], n.pairs[3]);
}

} // namespace gpu
