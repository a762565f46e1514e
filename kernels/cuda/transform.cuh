/* What quantize and its backward pass share. A block takes one row at a time, transforms it, and
 * fits a grid to each of its groups.
 *
 * With Kronecker factors, the block holds L, R and the row as bf16 tiles padded with zeros. They
 * are in SHARED memory where they fit, and else in the block's own part of the workspace. */
#pragma once

#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/team.cuh"

namespace gpu {

constexpr int MOST_TILE_THREADS = 512;

/* A row times the transform's scale. */
struct ScaledRow {
    const qd_mat &in;
    const float *scale;
    int64_t row;

    QD_DEVICE Quad get(int col, int left) const {
        Quad x = load(in, row, col, left);
        return scale ? x * load(scale + col, left) : x;
    }
};

/* A row held as an a x c tile. */
struct TiledRow {
    Tile tile;
    int c;
    uint32_t reciprocal; /* 2^24 / c rounded up, which divides exactly below 2^16 */

    QD_DEVICE uint16_t *at(int col) const {
        int line = (int)((uint64_t)(uint32_t)col * reciprocal >> 24);
        return tile.at(line, col - line * c);
    }

    QD_DEVICE bool is_in_one_line(int col) const {
        return (col | c) % QUAD == 0;
    }

    QD_DEVICE Quad get(int col, int left) const {
        if (is_in_one_line(col))
            return load(at(col), left);
        return make_quad([&](int e) { return e < left ? qd_bf16_widen(*at(col + e)) : 0.0F; });
    }

    QD_DEVICE void put(int col, int left, Quad x) const {
        if (is_in_one_line(col))
            store(at(col), left, x);
        else
            for_quad([&](int e) {
                if (e < left)
                    *at(col + e) = narrow(x.v[e]);
            });
    }

    QD_DEVICE void add(int col, float x) const {
        *at(col) = narrow(qd_bf16_widen(*at(col)) + x);
    }
};

/* How a call is spread over blocks. The grid depends on the shape alone, and so do the sums. */
struct Tiling {
    int height, width; /* a and c, padded; 0 without factors */
    int elements;      /* in all of a block's tiles */
    int threads;
    int64_t blocks;
    uint16_t *spilled; /* the blocks' tiles, unless they are in shared memory */

    /* A block needs `copies` tiles of its row. */
    Tiling(qd_transform transform, qd_mat in, int copies)
        : height(transform.left ? (int)round_up(transform.a, SIDE) : 0),
          width(transform.left ? (int)round_up(transform.c, SIDE) : 0),
          elements(height * pitch_for(height) + (width + copies * height) * pitch_for(width)) {
        int side = QD_MAX(height, width);
        threads = side > 64 ? MOST_TILE_THREADS : side > 32 ? THREADS : 2 * WARP;
        if (!transform.left)
            threads = power_of_two(QD_MAX(in.cols / QUAD, WARP), THREADS);
        /* Whole waves on an H100's 132 multiprocessors, yet few enough for a block to reuse its
         * factors over many rows. */
        blocks = QD_MIN(in.rows, threads == MOST_TILE_THREADS ? 264 : 528);
        spilled = fits_shared(bytes()) ? nullptr : workspace<uint16_t>(0, blocks * elements);
    }

    int64_t bytes() const {
        return elements * (int64_t)sizeof(uint16_t);
    }

    /* Launches whichever of a kernel's three forms suits. Each takes the tiling last. */
    template <class Kernel, class... Arguments>
    void run(Kernel plain, Kernel in_shared, Kernel in_global, Arguments... arguments) const {
        launch(!height   ? plain
               : spilled ? in_global
                         : in_shared,
               {blocks}, threads, spilled ? 0 : bytes(), arguments..., *this);
    }
};

/* Asks for a row ahead of its use, since too few blocks fit a multiprocessor to hide the wait. */
QD_DEVICE void prefetch_row(const qd_mat &m, int64_t row) {
    constexpr int LINE_BYTES = 128;
    int bytes = row < m.rows ? (int)(m.cols * qd_type_size(m.type)) : 0;
    for (int at = (int)threadIdx.x * LINE_BYTES; at < bytes; at += (int)blockDim.x * LINE_BYTES)
        prefetch(static_cast<const char *>(qd_mat_at(m, row, 0)) + at);
}

template <bool SHARED> struct Kronecker {
    int a, c, height, width;
    Tile left, right;

    QD_DEVICE Kronecker(const qd_transform &transform, const Tiling &tiling)
        : a(transform.a), c(transform.c), height(tiling.height), width(tiling.width) {
        uint16_t *space = SHARED ? static_cast<uint16_t *>(shared_space())
                                 : tiling.spilled + (int64_t)blockIdx.x * tiling.elements;
        left = {space, pitch_for(height)};
        right = {left.at(height, 0), pitch_for(width)};
        whole_block().each_quad(0, tiling.elements,
                                [&](int at, int rest) { store(space + at, rest, Quad{}); });
        __syncthreads();
        fill(left, transform.left, a);
        fill(right, transform.right, c);
    }

    static QD_DEVICE TiledRow as_row(Tile tile, int cols) {
        return {tile, cols, ((1U << 24) + cols - 1) / cols};
    }

    static QD_DEVICE void fill(Tile tile, const float *factor, int n) {
        TiledRow flat = as_row(tile, n);
        whole_block().each_quad(
            0, n * n, [&](int at, int rest) { flat.put(at, rest, load(factor + at, rest)); });
    }

    /* One of the tiles for a row. */
    QD_DEVICE Tile copy(int index) const {
        return {right.at(width + index * height, 0), right.pitch};
    }

    /* sums += the block at (row, col) of m n^T */
    template <Storage M, Storage N>
    static QD_DEVICE void add_block(Sums &sums, Tile m, Tile n, int row, int col, int depth) {
#pragma unroll 2
        for (int k = 0; k < depth; k += SIDE)
            multiply(sums, operand_at<M, SHARED>(m, row, k), operand_at<N, SHARED>(n, col, k));
    }

    /* out (a x c) = m n^T, ready for the whole block. The padding is kept 0 outright, or a row with
     * an infinity would leave NaN there for the rows after it. */
    template <Storage M, Storage N>
    QD_DEVICE void product(Tile out, Tile m, Tile n, int depth) const {
        int across = width / SIDE;
        for (int block = warp(); block < height / SIDE * across; block += (int)blockDim.x / WARP) {
            int row = block / across * SIDE, col = block % across * SIDE;
            Sums sums = {};
            add_block<M, N>(sums, m, n, row, col, depth);
            repeat<PAIRS>([&](int p) {
                int i = row + pair_row(p), j = col + pair_col(p);
                *reinterpret_cast<uint32_t *>(out.at(i, j)) = narrow_pair(
                    i < a && j < c ? sums.v[2 * p] : 0, i < a && j + 1 < c ? sums.v[2 * p + 1] : 0);
            });
        }
        __syncthreads();
    }

    /* x = the row, t = L^T x, y = t R. y may be x. */
    QD_DEVICE void apply(Tile y, Tile t, Tile x, const ScaledRow &source) const {
        TiledRow row = as_row(x, c);
        whole_block().each_quad(
            0, a * c, [&](int col, int rest) { row.put(col, rest, source.get(col, rest)); });
        prefetch_row(source.in, source.row + gridDim.x);
        __syncthreads();
        product<TRANSPOSED, TRANSPOSED>(t, left, x, height);
        product<STRAIGHT, TRANSPOSED>(y, t, right, width);
    }
};

/* Of a row's columns first .. end - 1. The whole block must call it. */
template <class Row> QD_DEVICE qd_range range_of(Team team, const Row &values, int first, int end) {
    auto widest = [](qd_range x, qd_range y) {
        return qd_range{fminf(x.low, y.low), fmaxf(x.high, y.high)};
    };
    qd_range range = {0, 0};
    team.each_quad(first, end, [&](int col, int left) {
        Quad x = values.get(col, left);
        for_quad([&](int e) { range = widest(range, qd_range{x.v[e], x.v[e]}); });
    });
    return team.reduce(range, widest);
}

/* A group of columns, and the team that rounds it. */
struct Group {
    Team team;
    int index, first, end;
    qd_group fit;

    /* Whether this thread writes what the group has one of. */
    QD_DEVICE bool leads() const {
        return team.rank == 0 && first < end;
    }
};

/* Calls visit(group) in every thread alike. Teams left over get a group with no columns. */
template <class Row, class Visit>
QD_DEVICE void each_group(const Row &values, int cols, const qd_quantizer &quantizer, int64_t row,
                          Visit visit) {
    int size = (int)qd_grid_group(quantizer.grid, cols), groups = cols / size;
    Team team(groups == 1 ? (int)blockDim.x : team_size(size, (int)blockDim.x));
    const float *clips = quantizer.clips;
    if (clips && quantizer.per_row)
        clips += 2 * row;
    for (int index = team.index; index - team.index < groups; index += team.count) {
        int first = index * size, end = index < groups ? first + size : first;
        qd_range range = range_of(team, values, first, end);
        visit(
            Group{team, index, first, end,
                  qd_group_fit(quantizer.grid, range, qd_clips_shrink(clips), quantizer.per_row)});
    }
}

} // namespace gpu
