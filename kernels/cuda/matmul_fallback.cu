/* A product on tensor cores for any shape and alignment, where cuBLASLt has none. It is plain
 * rather than fast. cublasGemmEx is no substitute, as it cannot be kept from splitting a sum
 * unevenly. */
#include "kernels/cuda/matmul.cuh"
#include "kernels/cuda/mma.cuh"

namespace gpu {
namespace {

/* A block makes a square of c, from squares of a and b. Each of its warps takes SIDE rows. */
constexpr int WARPS = 4, EDGE = WARPS * SIDE, PITCH = pitch_for(EDGE);

QD_DEVICE uint16_t as_bf16(uint16_t x) {
    return x;
}

QD_DEVICE uint16_t as_bf16(int8_t x) {
    return narrow((float)x); /* exact */
}

/* Lines from `first` on, and their terms from `start` on. They are m's columns if it is `turned`.
 */
template <class T>
QD_DEVICE void fill(Tile tile, const qd_mat &m, bool turned, int64_t first, int64_t start) {
    int64_t top = turned ? start : first, left = turned ? first : start;
    for (int at = (int)threadIdx.x; at < EDGE * EDGE; at += WARPS * WARP) {
        int i = at / EDGE, j = at % EDGE;
        bool inside = top + i < m.rows && left + j < m.cols;
        *(turned ? tile.at(j, i) : tile.at(i, j)) =
            inside ? as_bf16(row_of<T>(m, top + i)[left + j]) : (uint16_t)0;
    }
}

QD_DEVICE void write(const qd_mat &c, int64_t row, int64_t col, float sum, bool accumulate) {
    store(c, row, col, 1, Quad{{accumulate ? sum + load_one(c, row, col) : sum}});
}

QD_DEVICE void write(const qd_mat &c, int64_t row, int64_t col, int32_t sum, bool) {
    row_of<int32_t>(c, row)[col] = sum;
}

/* One square's sums of bytes stay within 2^20, so fp32 holds them exactly on their way to int32. */
template <class T, class Total>
__global__ void __launch_bounds__(WARPS *WARP)
    product_kernel(qd_mat c, qd_mat a, qd_mat b, int flags) {
    auto *shared = static_cast<uint16_t *>(shared_space());
    Tile rows = {shared, PITCH}, cols = {rows.at(EDGE, 0), PITCH};
    int64_t across = qd_ceil_div(c.cols, EDGE), depth = flags & QD_TRANSPOSE_A ? a.rows : a.cols;
    int64_t top = blockIdx.x / across * EDGE, left = blockIdx.x % across * EDGE;
    Total totals[WARPS][2 * PAIRS] = {};
    for (int64_t start = 0; start < depth; start += EDGE) {
        fill<T>(rows, a, flags & QD_TRANSPOSE_A, top, start);
        fill<T>(cols, b, !(flags & QD_TRANSPOSE_B), left, start);
        __syncthreads();
        repeat<WARPS>([&](int n) {
            Sums sums = {};
            repeat<WARPS>([&](int k) {
                multiply(sums, operand_at<STRAIGHT>(rows, warp() * SIDE, k * SIDE),
                         operand_at<STRAIGHT>(cols, n * SIDE, k * SIDE));
            });
            repeat<2 * PAIRS>([&](int e) { totals[n][e] += (Total)sums.v[e]; });
        });
        __syncthreads();
    }
    repeat<WARPS>([&](int n) {
        repeat<2 * PAIRS>([&](int e) {
            int i = warp() * SIDE + pair_row(e / 2), j = n * SIDE + pair_col(e / 2) + e % 2;
            if (top + i < c.rows && left + j < c.cols)
                write(c, top + i, left + j, totals[n][e], flags & QD_ACCUMULATE);
        });
    });
}

} // namespace

void matmul_fallback(qd_mat c, qd_mat a, qd_mat b, int flags) {
    launch(c.type == QD_I32 ? product_kernel<int8_t, int32_t> : product_kernel<uint16_t, float>,
           {qd_ceil_div(c.rows, EDGE) * qd_ceil_div(c.cols, EDGE)}, WARPS * WARP,
           sizeof(uint16_t) * 2 * EDGE * PITCH, c, a, b, flags);
}

} // namespace gpu
