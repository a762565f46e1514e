/* Ordering, factoring and solving with Hessians. cuSOLVER is column-major, so our upper triangle is
 * its lower one. */
#include "kernels/cuda/quad.cuh"

#include <cusolverDn.h>
#include <stdio.h>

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

void factor_together(int32_t *failures, qd_mat matrices, int64_t count) {
    float **starts = workspace<float *>(0, count);
    each_cell(1, count, [=] __device__(int64_t, int64_t i) {
        starts[i] = row_of<float>(matrices, i * matrices.cols);
    });
    check_solver(cusolverDnSpotrfBatched(solver(), CUBLAS_FILL_MODE_LOWER, (int)matrices.cols,
                                         starts, (int)matrices.stride, failures, (int)count));
}

void factor_one(int32_t *failure, float *matrix, int n, int stride) {
    int floats = 0;
    check_solver(
        cusolverDnSpotrf_bufferSize(solver(), CUBLAS_FILL_MODE_LOWER, n, matrix, stride, &floats));
    check_solver(cusolverDnSpotrf(solver(), CUBLAS_FILL_MODE_LOWER, n, matrix, stride,
                                  workspace<float>(0, floats), floats, failure));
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
    if (count > 1 && n <= count * BATCHED_WIDTH_PER_MATRIX)
        factor_together(failures, matrices, count);
    else
        for (int64_t i = 0; i < count; i++)
            factor_one(failures + i, row_of<float>(matrices, i * n), (int)n, (int)matrices.stride);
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
        check_solver(
            cusolverDnSpotrs(solver(), CUBLAS_FILL_MODE_LOWER, (int)n, (int)height,
                             row_of<float>(factored.factors, i * n), (int)factored.factors.stride,
                             row_of<float>(ordered, i * height), (int)n, workspace<int>(1, 1)));
    reorder(m, ordered, factored.orders, height, true);
}

} // namespace gpu
