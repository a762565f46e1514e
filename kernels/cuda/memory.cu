/* Clearing, copying and scanning matrices on the device. */
#include "kernels/cuda/quad.cuh"

namespace gpu {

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
    gather(out, in, nullptr);
}

void gather(qd_mat out, qd_mat in, const int32_t *rows) {
    each_quad(out.rows, out.cols, [=] __device__(int64_t row, int64_t col, int left) {
        store(out, row, col, left, load(in, rows ? rows[row] : row, col, left));
    });
}

void add_bias(qd_mat m, const float *bias) {
    each_quad(m.rows, m.cols, [=] __device__(int64_t row, int64_t col, int left) {
        store(m, row, col, left, load(m, row, col, left) + load(bias + col, left));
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
