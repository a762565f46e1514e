/* A vector that a warp keeps in its registers. The whole warp must call each operation. */
#pragma once

#include "kernels/cuda/team.cuh"

namespace gpu {

QD_DEVICE int lane_of_line() {
    return (int)threadIdx.x % WARP;
}

template <int MOST> struct Line {
    int length;
    float values[MOST / WARP] = {};

    /* f(value, its place) */
    template <class F> QD_DEVICE void each(F f) {
#pragma unroll
        for (int e = 0; e < MOST / WARP; e++)
            if (e * WARP + lane_of_line() < length)
                f(values[e], e * WARP + lane_of_line());
    }

    template <class T> QD_DEVICE float dot(const T *x) {
        float sum = 0;
        each([&](float &value, int i) { sum += value * load(x + i, 1).v[0]; });
        return reduce_lanes(sum, WARP, Add());
    }

    template <class T> QD_DEVICE void blend(float own, const T *x, float other) {
        each([&](float &value, int i) { value = own * value + other * load(x + i, 1).v[0]; });
    }

    template <class T> QD_DEVICE void write(T *to, float factor) {
        each([&](float &value, int i) { store(to + i, 1, Quad{{value * factor}}); });
    }
};

/* Runs f(task) on the device, with a warp for each. */
template <class F> __global__ void __launch_bounds__(WARP) warps_kernel(F f) {
    f((int64_t)blockIdx.x);
}

template <class F> void each_warp(int64_t tasks, F f) {
    launch(warps_kernel<F>, {tasks}, WARP, 0, f);
}

} // namespace gpu
