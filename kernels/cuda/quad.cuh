/* Four neighbouring values of a row, the unit in which threads read and write. An access is one
 * vector instruction where it is whole and aligned, and goes value by value elsewhere. */
#pragma once

#include "kernels/cuda/device.cuh"

namespace gpu {

constexpr int QUAD = 4;

struct Quad {
    float v[QUAD];
};

template <class F> QD_DEVICE Quad make_quad(F value) {
    return {{value(0), value(1), value(2), value(3)}};
}

template <class F> QD_DEVICE void for_quad(F visit) {
#pragma unroll
    for (int e = 0; e < QUAD; e++)
        visit(e);
}

QD_DEVICE Quad operator+(Quad a, Quad b) {
    return make_quad([&](int e) { return a.v[e] + b.v[e]; });
}

QD_DEVICE Quad operator*(Quad a, Quad b) {
    return make_quad([&](int e) { return a.v[e] * b.v[e]; });
}

QD_DEVICE Quad operator*(Quad a, float b) {
    return make_quad([&](int e) { return a.v[e] * b; });
}

QD_DEVICE float dot(Quad a, Quad b) {
    return a.v[0] * b.v[0] + a.v[1] * b.v[1] + a.v[2] * b.v[2] + a.v[3] * b.v[3];
}

QD_DEVICE uint16_t narrow(float x) {
    return (uint16_t)narrow_pair(x, 0);
}

/* `count` values are left in the row. Those beyond it read as 0 and are not written. */
QD_DEVICE Quad load(const float *at, int count) {
    if (count < QUAD || !is_aligned(at, sizeof(float4)))
        return make_quad([&](int e) { return e < count ? at[e] : 0.0F; });
    float4 x = *reinterpret_cast<const float4 *>(at);
    return {{x.x, x.y, x.z, x.w}};
}

QD_DEVICE Quad load(const uint16_t *at, int count) {
    if (count < QUAD || !is_aligned(at, sizeof(uint2)))
        return make_quad([&](int e) { return e < count ? qd_bf16_widen(at[e]) : 0.0F; });
    uint2 x = *reinterpret_cast<const uint2 *>(at);
    return {{qd_bf16_widen((uint16_t)x.x), qd_bf16_widen((uint16_t)(x.x >> 16)),
             qd_bf16_widen((uint16_t)x.y), qd_bf16_widen((uint16_t)(x.y >> 16))}};
}

template <class T, class F> QD_DEVICE void store_singly(T *at, int count, F value) {
    for_quad([&](int e) {
        if (e < count)
            at[e] = value(e);
    });
}

QD_DEVICE void store(float *at, int count, Quad x) {
    if (count < QUAD || !is_aligned(at, sizeof(float4)))
        store_singly(at, count, [&](int e) { return x.v[e]; });
    else
        *reinterpret_cast<float4 *>(at) = {x.v[0], x.v[1], x.v[2], x.v[3]};
}

QD_DEVICE void store(uint16_t *at, int count, Quad x) {
    if (count < QUAD || !is_aligned(at, sizeof(uint2)))
        store_singly(at, count, [&](int e) { return narrow(x.v[e]); });
    else
        *reinterpret_cast<uint2 *>(at) = {narrow_pair(x.v[0], x.v[1]), narrow_pair(x.v[2], x.v[3])};
}

/* Whole numbers, as their low bytes. */
QD_DEVICE void store(uint8_t *at, int count, Quad x) {
    auto byte = [&](int e) { return (uint8_t)(int32_t)x.v[e]; };
    if (count < QUAD || !is_aligned(at, sizeof(uchar4)))
        store_singly(at, count, byte);
    else
        *reinterpret_cast<uchar4 *>(at) = {byte(0), byte(1), byte(2), byte(3)};
}

/* The same for a real matrix. */
QD_DEVICE Quad load(const qd_mat &m, int64_t row, int64_t col, int count) {
    return m.type == QD_F32 ? load(row_of<float>(m, row) + col, count)
                            : load(row_of<uint16_t>(m, row) + col, count);
}

QD_DEVICE void store(const qd_mat &m, int64_t row, int64_t col, int count, Quad x) {
    if (m.type == QD_F32)
        store(row_of<float>(m, row) + col, count, x);
    else
        store(row_of<uint16_t>(m, row) + col, count, x);
}

QD_DEVICE float load_one(const qd_mat &m, int64_t row, int64_t col) {
    return load(m, row, col, 1).v[0];
}

/* A block covers `across` cells of each of THREADS / across rows. */
template <class F>
__global__ void __launch_bounds__(THREADS)
    cells_kernel(int64_t rows, int64_t cols, int across, F f) {
    int down = THREADS / across;
    int64_t col = (int64_t)blockIdx.x * across + threadIdx.x % across;
    if (col < cols)
        for (int64_t row = (int64_t)blockIdx.y * down + threadIdx.x / across; row < rows;
             row += (int64_t)gridDim.y * down)
            f(row, col);
}

/* Runs f(row, col) on the device. */
template <class F> void each_cell(int64_t rows, int64_t cols, F f) {
    int across = power_of_two(cols, THREADS);
    int64_t down = QD_MIN(qd_ceil_div(rows, THREADS / across), MOST_GRID_ROWS);
    launch(cells_kernel<F>, {qd_ceil_div(cols, across), down}, THREADS, 0, rows, cols, across, f);
}

template <class F> struct QuadOfCell {
    int64_t cols;
    F f;

    QD_DEVICE void operator()(int64_t row, int64_t quad) const {
        f(row, quad * QUAD, (int)QD_MIN(cols - quad * QUAD, QUAD));
    }
};

/* Runs f(row, col, count) on the device, for every fourth column. */
template <class F> void each_quad(int64_t rows, int64_t cols, F f) {
    each_cell(rows, qd_ceil_div(cols, QUAD), QuadOfCell<F>{cols, f});
}

} // namespace gpu
