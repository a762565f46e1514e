/* Inverting transforms, and the gradient of that. All of a call's factors go in one launch, since
 * an inversion is a long chain of small steps that fills only one multiprocessor. */
#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/team.cuh"

namespace gpu {
namespace {

constexpr int BATCH = 32;
constexpr int INVERT_THREADS = 1024;

/* `in` is a factor, or the gradient of its `inverse`. */
struct Factor {
    float *out;
    const float *in, *inverse;
    int n;
};

struct Batch {
    Factor factors[BATCH];
    int count, largest;
};

/* Calls run(batch) on the factors of all transforms. */
template <class Run>
void each_batch(const qd_transform *outs, const qd_transform *ins, const qd_transform *inverses,
                int transforms, Run run) {
    for (int i = 0; i < transforms;) {
        Batch batch = {};
        for (; i < transforms && batch.count != BATCH; i++) {
            if (!ins[i].left)
                continue;
            batch.factors[batch.count++] = {outs[i].left, ins[i].left, inverses[i].left, ins[i].a};
            batch.factors[batch.count++] = {outs[i].right, ins[i].right, inverses[i].right,
                                            ins[i].c};
            batch.largest = QD_MAX(batch.largest, QD_MAX(ins[i].a, ins[i].c));
        }
        run(batch);
    }
}

/* What one step of the elimination reads while it rewrites the matrix, and the pivots so far. */
struct Step {
    double row[QD_MAX_FACTOR], column[QD_MAX_FACTOR];
    int pivots[QD_MAX_FACTOR];
    bool used[QD_MAX_FACTOR];
};

/* Odd, so that a column spreads over the banks. */
QD_INLINE int odd_pitch(int n) {
    return n | 1;
}

template <class F> QD_DEVICE void each_element(int n, F f) {
    for (int i = warp(); i < n; i += (int)blockDim.x / WARP)
        for (int j = lane(); j < n; j += WARP)
            f(i, j);
}

/* The unused row that is largest in column k. Every warp finds it for itself. */
QD_DEVICE int find_pivot(const double *m, int n, int k, const Step &step) {
    Best best = {-1, 0};
    for (int i = lane(); i < n; i += WARP)
        if (!step.used[i]) /* fmaxf makes a NaN 0, so some row is always chosen */
            best = Better()(best, {fmaxf(fabsf((float)m[i * odd_pitch(n) + k]), 0), i});
    return reduce_lanes(best, WARP, Better()).index;
}

/* Gauss-Jordan in place, with partial pivoting and no swaps: in y = M x, step k exchanges x_k with
 * y_p for its pivot row p. At the end M[p_k][j] is the inverse's element (k, p_j). The matrix
 * follows the Step in shared memory, or else is in `spilled`. */
__global__ void __launch_bounds__(INVERT_THREADS) invert_kernel(Batch batch, double *spilled) {
    Factor factor = batch.factors[blockIdx.x];
    int n = factor.n, pitch = odd_pitch(n), thread = (int)threadIdx.x;
    Step &step = *static_cast<Step *>(shared_space());
    double *m = spilled ? spilled + (int64_t)blockIdx.x * batch.largest * odd_pitch(batch.largest)
                        : reinterpret_cast<double *>(&step + 1);
    each_element(n, [&](int i, int j) { m[i * pitch + j] = factor.in[i * n + j]; });
    if (thread < n)
        step.used[thread] = false;
    __syncthreads();
    for (int k = 0; k < n; k++) {
        int p = thread - lane() < n ? find_pivot(m, n, k, step) : 0;
        if (thread < n) {
            step.row[thread] = (thread == k ? 1 : -m[p * pitch + thread]) / m[p * pitch + k];
            step.column[thread] = m[thread * pitch + k];
        }
        if (thread == 0)
            step.pivots[k] = p;
        __syncthreads();
        p = step.pivots[k];
        if (thread == 0)
            step.used[p] = true;
        each_element(n, [&](int i, int j) {
            double &x = m[i * pitch + j];
            x = i == p ? step.row[j] : (j == k ? 0 : x) + step.column[i] * step.row[j];
        });
        __syncthreads();
    }
    each_element(n, [&](int j, int k) {
        factor.out[step.pivots[j] * n + k] = (float)m[step.pivots[k] * pitch + j];
    });
}

void invert_batch(const Batch &batch) {
    int64_t elements = (int64_t)batch.largest * odd_pitch(batch.largest);
    int64_t bytes = (int64_t)sizeof(Step) + elements * (int64_t)sizeof(double);
    double *spilled = fits_shared(bytes) ? nullptr : workspace<double>(0, batch.count * elements);
    launch(invert_kernel, {batch.count}, batch.largest > WARP ? INVERT_THREADS : 4 * WARP,
           spilled ? (int64_t)sizeof(Step) : bytes, batch, spilled);
}

/* First middle = G^T B, then out -= B middle. blockIdx.y is the factor, and a thread sums one
 * element. */
__global__ void __launch_bounds__(THREADS)
    backward_kernel(Batch batch, float *middles, bool first) {
    Factor factor = batch.factors[blockIdx.y];
    int n = factor.n, at = (int)(blockIdx.x * THREADS + threadIdx.x), i = at / n, j = at % n;
    if (i >= n)
        return;
    float *middle = middles + (int64_t)blockIdx.y * batch.largest * batch.largest, sum = 0;
    for (int k = 0; k < n; k++)
        sum += first ? factor.in[k * n + i] * factor.inverse[k * n + j]
                     : factor.inverse[i * n + k] * middle[k * n + j];
    if (first)
        middle[at] = sum;
    else
        factor.out[at] -= sum;
}

void backward_batch(const Batch &batch) {
    int64_t elements = (int64_t)batch.largest * batch.largest;
    float *middles = workspace<float>(0, batch.count * elements);
    Grid grid = {qd_ceil_div(elements, THREADS), batch.count};
    launch(backward_kernel, grid, THREADS, 0, batch, middles, true);
    launch(backward_kernel, grid, THREADS, 0, batch, middles, false);
}

int64_t scale_count(qd_transform transform) {
    return transform.scale ? (int64_t)transform.a * transform.c : 0;
}

} // namespace

void invert(const qd_transform *inverses, const qd_transform *transforms, int count) {
    for (int i = 0; i < count; i++) {
        float *out = inverses[i].scale, *in = transforms[i].scale;
        each_cell(1, scale_count(transforms[i]),
                  [=] __device__(int64_t, int64_t j) { out[j] = 1 / in[j]; });
    }
    each_batch(inverses, transforms, inverses, count, invert_batch);
}

void invert_backward(const qd_transform *d_transforms, const qd_transform *d_inverses,
                     const qd_transform *inverses, int count) {
    for (int i = 0; i < count; i++) {
        float *out = d_transforms[i].scale, *grad = d_inverses[i].scale, *b = inverses[i].scale;
        each_cell(1, scale_count(inverses[i]),
                  [=] __device__(int64_t, int64_t j) { out[j] -= b[j] * grad[j] * b[j]; });
    }
    each_batch(d_transforms, d_inverses, inverses, count, backward_batch);
}

} // namespace gpu
