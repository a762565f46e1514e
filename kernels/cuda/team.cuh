/* Threads that reduce together, always in the same order. */
#pragma once

#include "kernels/cuda/quad.cuh"

namespace gpu {

/* Combines over each run of `lanes` lanes, a power of two. The whole warp must call it. */
template <class T, class Combine> QD_DEVICE T reduce_lanes(T value, int lanes, Combine combine) {
    constexpr int WORDS = sizeof(T) / sizeof(uint32_t);
    for (int distance = 1; distance < lanes; distance *= 2) {
        uint32_t words[WORDS];
        memcpy(words, &value, sizeof value);
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            words[i] = __shfl_xor_sync(0xFFFFFFFF, words[i], distance);
        T other;
        memcpy(&other, words, sizeof other);
        value = combine(value, other);
    }
    return value;
}

struct Add {
    template <class T> QD_DEVICE T operator()(T a, T b) const {
        return a + b;
    }
};

struct Larger {
    QD_DEVICE float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
};

/* The largest value, and the lowest index that has it. */
struct Best {
    float value;
    int32_t index;
};

struct Better {
    QD_DEVICE Best operator()(Best a, Best b) const {
        return b.value > a.value || (b.value == a.value && b.index < a.index) ? b : a;
    }
};

/* Either the whole block or a part of a warp. Both sizes are powers of two. */
struct Team {
    int size, rank;
    int count, index; /* among the block's teams */

    QD_DEVICE explicit Team(int threads)
        : size(threads), rank((int)threadIdx.x % threads), count((int)blockDim.x / threads),
          index((int)threadIdx.x / threads) {}

    /* Every member gets the result. `combine` is commutative. The whole block must call it. */
    template <class T, class Combine> QD_DEVICE T reduce(T value, Combine combine) const {
        value = reduce_lanes(value, QD_MIN(size, WARP), combine);
        if (size <= WARP)
            return value;
        __shared__ T of_warp[WARP];
        int warps = size / WARP;
        if (rank % WARP == 0)
            of_warp[rank / WARP] = value;
        __syncthreads();
        value = of_warp[rank & (warps - 1)];
        __syncthreads();
        return reduce_lanes(value, warps, combine);
    }

    template <class T> QD_DEVICE T sum(T value) const {
        return reduce(value, Add());
    }

    /* Shares the columns first .. end - 1 out: f(col, count). */
    template <class F> QD_DEVICE void each_quad(int first, int end, F f) const {
        for (int col = first + rank * QUAD; col < end; col += size * QUAD)
            f(col, end - col);
    }

    QD_DEVICE bool has_column(int first, int col) const {
        return ((col - first) / QUAD & (size - 1)) == rank;
    }
};

QD_DEVICE Team whole_block() {
    return Team((int)blockDim.x);
}

/* The size of the team for a run of `width` values. */
QD_INLINE int team_size(int64_t width, int block_size) {
    return width > 1024 ? block_size : power_of_two(qd_ceil_div(width, QUAD), WARP);
}

template <class F>
__global__ void __launch_bounds__(THREADS) teams_kernel(int64_t tasks, int size, F f) {
    Team team(size);
    int64_t task = (int64_t)blockIdx.x * team.count + team.index;
    f(team, QD_MIN(task, tasks - 1), task < tasks);
}

/* Runs f(team, task, live) on the device. Teams left over in the last block are not live: they
 * must join in its reductions and touch no memory. */
template <class F> void each_team(int64_t tasks, int size, F f) {
    launch(teams_kernel<F>, {qd_ceil_div(tasks, THREADS / size)}, THREADS, 0, tasks, size, f);
}

} // namespace gpu
