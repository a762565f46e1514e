/* What attention's kernels share. They follow FlashAttention-2 (arXiv 2307.08691): a block keeps 64
 * rows of one head of one span, 16 to a warp, and streams the other side past them through shared
 * memory. Scores stay in registers. D is head_dim, padded with zeros to 32, 64, 128 or 256. */
#pragma once

#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/team.cuh"

#include <type_traits>

namespace gpu {

constexpr int KEPT_ROWS = 64, WIDEST_TILE = 256;
constexpr int ATTENTION_THREADS = KEPT_ROWS / SIDE * WARP;
constexpr int ROW_LANES = 4; /* that hold parts of one row of a block of sums */
constexpr float LOG2_E = 1.44269504F;

/* What a query's softmax came to. They are stored head by head. */
struct alignas(8) Summary {
    float log2_sum, delta;
};

struct Backward {
    qd_mat d_q, d_k, d_v, d_out;
    Summary *summaries;
};

/* For heads that are wider than any tile. */
void attend_wide(qd_mat out, qd_mat log_sums, qd_attention call);
void attend_wide_backward(Backward grads, qd_attention call);

/* Calls f with D as a type. */
template <class F> void with_padded_dim(int head_dim, F f) {
    if (head_dim <= 32)
        f(std::integral_constant<int, 32>());
    else if (head_dim <= 64)
        f(std::integral_constant<int, 64>());
    else if (head_dim <= 128)
        f(std::integral_constant<int, 128>());
    else
        f(std::integral_constant<int, WIDEST_TILE>());
}

/* For `kept` tiles, and two stages of two streamed ones. No kernel may need more than 99 KB, which
 * is what every supported GPU has. */
constexpr int attention_bytes(int dim, int kept, int step) {
    return (kept * KEPT_ROWS + 4 * step) * pitch_for(dim) * (int)sizeof(uint16_t);
}

template <int D> QD_DEVICE Tile shared_tile(int first_row) {
    return {static_cast<uint16_t *>(shared_space()) + first_row * pitch_for(D), pitch_for(D)};
}

/* One head of one span. */
struct Head {
    uint16_t *data;
    int64_t stride;
    int rows, dim;
};

/* A block's place. blockIdx.x counts the tiles of each span in turn. */
struct Place {
    qd_attention call;
    qd_span span;
    int first;   /* of its kept rows, within the span */
    int sharing; /* heads to a head of keys */

    QD_DEVICE Place(const qd_attention &attention, int tiles)
        : call(attention), span(attention.spans[blockIdx.x / tiles]),
          first((int)(blockIdx.x % tiles) * KEPT_ROWS),
          sharing((int)attention.q.cols / (int)attention.k.cols) {}

    QD_DEVICE Head queries(const qd_mat &m, int head) const {
        return {row_of<uint16_t>(m, span.first_query) + head * call.head_dim, m.stride,
                span.queries, call.head_dim};
    }

    QD_DEVICE Head keys(const qd_mat &m, int head) const {
        return {row_of<uint16_t>(m, span.first_key) + head * call.head_dim, m.stride, span.keys,
                call.head_dim};
    }

    /* The kept row of one of this lane's pairs. */
    QD_DEVICE int row(int pair) const {
        return first + warp() * SIDE + pair_row(pair);
    }

    QD_DEVICE int first_key(int query) const {
        return qd_mask_first(call.mask, span.keys - span.queries + query, span.keys);
    }

    QD_DEVICE int end_key(int query) const {
        return qd_mask_end(call.mask, span.keys - span.queries + query, span.keys);
    }

    QD_DEVICE bool sees(int query, int key) const {
        return key >= first_key(query) && key < end_key(query);
    }
};

/* Starts to copy ROWS rows from `first`, with zeros where the head ends. */
template <int D, int ROWS> QD_DEVICE void fetch(Tile tile, const Head &head, int first) {
    constexpr int RUN = 8, RUNS = D / RUN;
    int col = (int)threadIdx.x % RUNS * RUN;
    bool whole = col + RUN <= head.dim && is_aligned(head.data, 16) && head.stride % RUN == 0;
    for (int row = (int)threadIdx.x / RUNS; row < ROWS; row += ATTENTION_THREADS / RUNS) {
        const uint16_t *from = head.data + (first + row) * head.stride + col;
        int present = first + row < head.rows ? head.dim - col : 0;
        if (whole && present)
            copy_async(tile.at(row, col), from);
        else
#pragma unroll 1
            for (int e = 0; e < RUN; e++)
                *tile.at(row, col + e) = e < present ? from[e] : 0;
    }
}

/* Calls visit(at, tile of a, tile of b) for rows first .. end - 1, STEP at a time, while the next
 * are on their way. The stages lie after KEPT tiles, whose fetches are complete by the first call.
 */
template <int D, int KEPT, int STEP, class Visit>
QD_DEVICE void stream_rows(const Head &a, const Head &b, int first, int end, Visit visit) {
    auto tile = [](int stage, int which) {
        return shared_tile<D>(KEPT * KEPT_ROWS + (2 * stage + which) * STEP);
    };
    auto fetch_stage = [&](int stage, int at) {
        fetch<D, STEP>(tile(stage, 0), a, at);
        fetch<D, STEP>(tile(stage, 1), b, at);
    };
    fetch_stage(0, first);
    for (int at = first, stage = 0; at < end; at += STEP, stage ^= 1) {
        wait_for_copies();
        __syncthreads();
        if (at + STEP < end)
            fetch_stage(stage ^ 1, at + STEP);
        visit(at, tile(stage, 0), tile(stage, 1));
    }
    __syncthreads();
}

/* A warp's 16 rows of a matrix that is COLS wide. */
template <int COLS> struct Strip {
    static constexpr int BLOCKS = COLS / SIDE;
    Sums blocks[BLOCKS] = {};

    /* f(value, pair, col), where pair % 2 tells a lane's two rows apart. */
    template <class F> QD_DEVICE void each(F f) {
        repeat<BLOCKS>([&](int b) {
            repeat<2 * PAIRS>(
                [&](int e) { f(blocks[b].v[e], e / 2, b * SIDE + pair_col(e / 2) + e % 2); });
        });
    }

    /* += the warp's kept rows times streamed^T */
    template <int D> QD_DEVICE void add_scores(Tile kept, Tile streamed) {
        repeat<D / SIDE>([&](int k) {
            Operand m = operand_at<STRAIGHT>(kept, warp() * SIDE, k * SIDE);
            repeat<BLOCKS>([&](int b) {
                multiply(blocks[b], m, operand_at<STRAIGHT>(streamed, b * SIDE, k * SIDE));
            });
        });
    }

    /* += weights times the streamed rows' columns from `col` */
    template <int STEP> QD_DEVICE void add_mix(const Strip<STEP> &weights, Tile streamed, int col) {
        repeat<STEP / SIDE>([&](int k) {
            Operand m = operand_of(weights.blocks[k]);
            repeat<BLOCKS>([&](int b) {
                multiply(blocks[b], m, operand_at<TRANSPOSED>(streamed, col + b * SIDE, k * SIDE));
            });
        });
    }

    QD_DEVICE void write(const Head &head, const Place &place, int first_col) const {
        repeat<BLOCKS>([&](int b) {
            Operand m = operand_of(blocks[b]);
            repeat<PAIRS>([&](int p) {
                int row = place.row(p), col = first_col + b * SIDE + pair_col(p);
                if (row >= head.rows || col >= head.dim)
                    return;
                uint16_t *at = head.data + row * head.stride + col;
                if (is_aligned(at, sizeof(uint32_t))) {
                    *reinterpret_cast<uint32_t *>(at) = m.pairs[p];
                } else {
                    at[0] = (uint16_t)m.pairs[p];
                    at[1] = (uint16_t)(m.pairs[p] >> 16);
                }
            });
        });
    }
};

} // namespace gpu
