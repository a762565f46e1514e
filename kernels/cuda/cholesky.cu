/* Ordering, factoring and solving with Hessians. cuSOLVER is column-major, so our upper triangle is
 * its lower one. */
#include "kernels/cuda/quad.cuh"

#include <cusolverDn.h>
#include <stdio.h>
#include <vector>

namespace gpu {
namespace {

/* The batched routine is made for many small matrices, and the plain one for a large one. */
constexpr int64_t BATCHED_WIDTH_PER_MATRIX = 128;

void check_solver(cusolverStatus_t status) {
    if (status == CUSOLVER_STATUS_SUCCESS)
        return;
    char why[32];
    snprintf(why, sizeof why, "cuSOLVER status %d", (int)status);
    fail(status == CUSOLVER_STATUS_ALLOC_FAILED, "solving with a Hessian", why);
}

cusolverDnHandle_t solver() {
    static cusolverDnHandle_t handle;
    if (!handle) {
        check_solver(cusolverDnCreate(&handle));
        check_solver(cusolverDnSetStream(handle, stream));
    }
    return handle;
}

/* The defaults, for the routines that take 64-bit sizes. */
cusolverDnParams_t options() {
    static cusolverDnParams_t params;
    if (!params)
        check_solver(cusolverDnCreateParams(&params));
    return params;
}

/* The library may take that triangle as workspace, and is spared whatever NaN was left there. */
void clear_below_diagonals(qd_mat matrices) {
    each_quad(matrices.rows, matrices.cols, [=] __device__(int64_t row, int64_t col, int) {
        int64_t below = row % matrices.cols - col;
        if (below > 0)
            store(row_of<float>(matrices, row) + col, (int)QD_MIN(below, QUAD), Quad{});
    });
}

void factor_together(int32_t *failures, qd_mat matrices, int64_t count) {
    float **starts = workspace<float *>(0, count);
    each_cell(1, count, [=] __device__(int64_t, int64_t i) {
        starts[i] = row_of<float>(matrices, i * matrices.cols);
    });
    check_solver(cusolverDnSpotrfBatched(solver(), CUBLAS_FILL_MODE_LOWER, (int)matrices.cols,
                                         starts, (int)matrices.stride, failures, (int)count));
}

void factor_one(int32_t *failure, float *matrix, int64_t n, int64_t stride) {
    static std::vector<char> host_space;
    size_t device_bytes = 0, host_bytes = 0;
    check_solver(cusolverDnXpotrf_bufferSize(solver(), options(), CUBLAS_FILL_MODE_LOWER, n,
                                             CUDA_R_32F, matrix, stride, CUDA_R_32F, &device_bytes,
                                             &host_bytes));
    if (host_bytes > host_space.size()) {
        wait(); /* an earlier call may still be using it */
        host_space.resize(host_bytes);
    }
    check_solver(cusolverDnXpotrf(solver(), options(), CUBLAS_FILL_MODE_LOWER, n, CUDA_R_32F,
                                  matrix, stride, CUDA_R_32F,
                                  workspace_bytes(0, (int64_t)device_bytes), device_bytes,
                                  host_space.data(), host_bytes, failure));
}

/* Between the weight's own order and the factors'. */
void reorder(qd_mat m, qd_mat ordered, const int32_t *orders, int64_t height, bool back) {
    each_cell(m.rows, m.cols, [=] __device__(int64_t row, int64_t place) {
        float *own = row_of<float>(m, row) + orders[row / height * m.cols + place];
        float *placed = row_of<float>(ordered, row) + place;
        *(back ? own : placed) = *(back ? placed : own);
    });
}

} // namespace

void arrange(qd_mat out, qd_mat hessians, const int32_t *orders, const float *dampings) {
    each_quad(out.rows, out.cols, [=] __device__(int64_t row, int64_t col, int left) {
        int64_t matrix = row / out.cols, first = matrix * out.cols;
        if (col + 4 <= row - first)
            return;
        int64_t i = orders[row];
        store(out, row, col, left, make_quad([&](int e) {
                  if (e >= left)
                      return 0.0F;
                  int64_t j = orders[first + col + e];
                  return row_of<float>(hessians, first + QD_MIN(i, j))[QD_MAX(i, j)] +
                         (i == j ? dampings[matrix] : 0.0F);
              }));
    });
}

void cholesky(int32_t *failures, qd_mat matrices) {
    int64_t n = matrices.cols, count = matrices.rows / n;
    clear_below_diagonals(matrices);
    if (count > 1 && n <= count * BATCHED_WIDTH_PER_MATRIX)
        factor_together(failures, matrices, count);
    else
        for (int64_t i = 0; i < count; i++)
            factor_one(failures + i, row_of<float>(matrices, i * n), n, matrices.stride);
    /* The library does not promise to report a pivot that is NaN. */
    each_cell(count, n, [=] __device__(int64_t i, int64_t j) {
        if (!(row_of<float>(matrices, i * n + j)[j] > 0))
            atomicMax(failures + i, 1);
    });
}

void solve(qd_mat m, qd_factored factored) {
    if (!m.rows)
        return;
    int64_t n = m.cols, count = factored.factors.rows / n, height = m.rows / count;
    qd_mat ordered = qd_mat_of(workspace<float>(0, m.rows * n), QD_F32, m.rows, n);
    reorder(m, ordered, factored.orders, height, false);
    for (int64_t i = 0; i < count; i++)
        check_solver(cusolverDnXpotrs(solver(), options(), CUBLAS_FILL_MODE_LOWER, n, height,
                                      CUDA_R_32F, row_of<float>(factored.factors, i * n),
                                      factored.factors.stride, CUDA_R_32F,
                                      row_of<float>(ordered, i * height), n, workspace<int>(1, 1)));
    reorder(m, ordered, factored.orders, height, true);
}

} // namespace gpu
