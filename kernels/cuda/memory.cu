/* Clearing, copying, adding and scanning matrices on the device. */
#include "kernels/cuda/team.cuh"

namespace gpu {

/* sums[row] = the sum of term(row, col, left) over the quads of m's row. */
template <class Term> static void sum_rows(float *sums, qd_mat m, Term term) {
    auto run = [=] __device__(Team team, int64_t row, bool live) {
        float sum = 0;
        team.each_quad(0, live ? (int)m.cols : 0,
                       [&](int col, int left) { sum += term(row, col, left); });
        sum = team.sum(sum);
        if (live && team.rank == 0)
            sums[row] = sum;
    };
    each_team(m.rows, team_size(m.cols, THREADS), run);
}
namespace {

/* A block turns one square in shared memory, so that it both reads and writes along rows. */
__global__ void __launch_bounds__(THREADS) transpose_kernel(qd_mat out, qd_mat in, int64_t across) {
    static_assert(THREADS * QUAD == WARP * WARP);
    __shared__ float square[WARP][WARP + 1];
    int64_t top = blockIdx.x / across * WARP, side = blockIdx.x % across * WARP;
    int i = (int)threadIdx.x / (WARP / QUAD), j = (int)threadIdx.x % (WARP / QUAD) * QUAD;
    if (top + i < in.rows && side + j < in.cols) {
        Quad x = load(in, top + i, side + j, (int)QD_MIN(in.cols - side - j, QUAD));
        for_quad([&](int e) { square[i][j + e] = x.v[e]; });
    }
    __syncthreads();
    if (side + i < out.rows && top + j < out.cols)
        store(out, side + i, top + j, (int)QD_MIN(out.cols - top - j, QUAD),
              make_quad([&](int e) { return square[j + e][i]; }));
}

} // namespace

void zero(qd_mat m) {
    int64_t size = qd_type_size(m.type);
    if (m.rows > 1 && m.stride != m.cols)
        each_quad(m.rows, m.cols * size, [=] __device__(int64_t row, int64_t byte, int left) {
            store(static_cast<uint8_t *>(qd_mat_at(m, row, 0)) + byte, left, Quad{});
        });
    else if (m.rows && m.cols)
        check(cudaMemsetAsync(m.data, 0, (size_t)(m.rows * m.cols * size), stream), "zeroing");
}

void copy(qd_mat out, qd_mat in) {
    each_quad(out.rows, out.cols, [=] __device__(int64_t row, int64_t col, int left) {
        store(out, row, col, left, load(in, row, col, left));
    });
}

void transpose(qd_mat out, qd_mat in) {
    int64_t across = qd_ceil_div(in.cols, WARP);
    launch(transpose_kernel, {across * qd_ceil_div(in.rows, WARP)}, THREADS, 0, out, in, across);
}

void add(qd_mat out, qd_mat in, float factor) {
    each_quad(out.rows, out.cols, [=] __device__(int64_t row, int64_t col, int left) {
        store(out, row, col, left, load(out, row, col, left) + load(in, row, col, left) * factor);
    });
}

void mix(qd_mat out, qd_mat in, const int32_t *rows, const float *shares, int32_t count,
         bool accumulate) {
    each_quad(out.rows, out.cols, [=] __device__(int64_t row, int64_t col, int left) {
        Quad sum = accumulate ? load(out, row, col, left) : Quad{};
        for (int64_t at = row * count; at < (row + 1) * count; at++)
            sum = sum + load(in, rows ? rows[at] : at, col, left) * (shares ? shares[at] : 1.0F);
        store(out, row, col, left, sum);
    });
}

void add_bias(qd_mat m, const float *bias) {
    each_quad(m.rows, m.cols, [=] __device__(int64_t row, int64_t col, int left) {
        store(m, row, col, left, load(m, row, col, left) + load(bias + col, left));
    });
}

void row_dots(float *dots, qd_mat a, qd_mat b) {
    sum_rows(dots, a, [=] __device__(int64_t row, int col, int left) {
        return dot(load(a, row, col, left), load(b, row, col, left));
    });
}

void triangle_dots(float *dots, qd_mat a, qd_mat b) {
    sum_rows(dots, a, [=] __device__(int64_t row, int col, int left) {
        int above = col - (int)(row % a.cols);
        if (above <= -4)
            return 0.0F;
        Quad both = load(a, row, col, left) * load(b, row, col, left);
        float sum = 0;
        for_quad([&](int e) { sum += above + e > 0 ? 2 * both.v[e] : above + e ? 0 : both.v[e]; });
        return sum;
    });
}

void column_absmax(float *most, qd_mat m) {
    constexpr int64_t BAND = 64; /* rows that one thread scans */
    each_quad(qd_ceil_div(m.rows, BAND), m.cols,
              [=] __device__(int64_t band, int64_t col, int left) {
                  Quad largest = {};
                  for (int64_t row = band * BAND; row < m.rows && row < (band + 1) * BAND; row++) {
                      Quad x = load(m, row, col, left);
                      for_quad([&](int e) { largest.v[e] = fmaxf(largest.v[e], fabsf(x.v[e])); });
                  }
                  /* Magnitudes order as their bits do, and a maximum is the same in any order. */
                  for_quad([&](int e) {
                      if (e < left)
                          atomicMax(reinterpret_cast<int *>(most + col + e),
                                    (int)qd_float_bits(largest.v[e]));
                  });
              });
}

} // namespace gpu
