/* cuBLAS's and cuSOLVER's fp32 routines, on the plain loops of ../blas.c. */
#include "tests/kernels/emulation/cusolverDn.h"

#include <algorithm>

extern "C" {
#include "kernels/cpu/blas.h"
}

namespace {

LibraryContext blas_context, solver_context;

void require_matrix(const float *data, int64_t rows, int64_t cols, int64_t stride) {
    REQUIRE(rows > 0 && cols > 0 && stride >= rows);
    REQUIRE(emulation::is_global(data, (size_t)((cols - 1) * stride + rows) * sizeof *data));
}

/* The library may use the other triangle as workspace. */
void factor(cusolverDnHandle_t handle, int n, float *a, int lda, int *failure) {
    REQUIRE(handle->has_stream && emulation::is_global(failure, sizeof *failure));
    require_matrix(a, n, n, lda);
    spotrf_("L", &n, a, &lda, failure, 1);
    for (int64_t col = 0; col < n; col++)
        std::fill_n(a + col * lda, col, NAN);
}

} // namespace

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = &blas_context;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t) {
    handle->has_stream = true;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t turn_a,
                                         cublasOperation_t turn_b, int m, int n, int k,
                                         const float *alpha, const float *a, int lda,
                                         int64_t a_step, const float *b, int ldb, int64_t b_step,
                                         const float *beta, float *c, int ldc, int64_t c_step,
                                         int count) {
    REQUIRE(handle->has_stream && c_step >= (int64_t)ldc * (n - 1) + m);
    for (int i = 0; i < count; i++, a += a_step, b += b_step, c += c_step) {
        require_matrix(a, turn_a ? k : m, turn_a ? m : k, lda);
        require_matrix(b, turn_b ? n : k, turn_b ? k : n, ldb);
        require_matrix(c, m, n, ldc);
        sgemm_(turn_a ? "T" : "N", turn_b ? "T" : "N", &m, &n, &k, alpha, a, &lda, b, &ldb, beta, c,
               &ldc, 1, 1);
    }
    return CUBLAS_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle) {
    *handle = &solver_context;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t) {
    handle->has_stream = true;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSpotrf_bufferSize(cusolverDnHandle_t, cublasFillMode_t, int n, float *,
                                             int, int *floats) {
    *floats = n;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSpotrf(cusolverDnHandle_t handle, cublasFillMode_t, int n, float *a,
                                  int lda, float *workspace, int floats, int *failure) {
    require_matrix(workspace, n, 1, floats);
    factor(handle, n, a, lda, failure);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSpotrfBatched(cusolverDnHandle_t handle, cublasFillMode_t, int n,
                                         float **starts, int lda, int *failures, int count) {
    REQUIRE(count > 0 && emulation::is_global(starts, (size_t)count * sizeof *starts));
    for (int i = 0; i < count; i++)
        factor(handle, n, starts[i], lda, failures + i);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSpotrs(cusolverDnHandle_t handle, cublasFillMode_t, int n, int columns,
                                  const float *factor, int lda, float *b, int ldb, int *failure) {
    REQUIRE(handle->has_stream && emulation::is_global(failure, sizeof *failure));
    require_matrix(factor, n, n, lda);
    require_matrix(b, n, columns, ldb);
    spotrs_("L", &n, &columns, factor, &lda, b, &ldb, failure, 1);
    return CUSOLVER_STATUS_SUCCESS;
}
