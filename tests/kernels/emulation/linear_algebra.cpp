/* cuBLAS's and cuSOLVER's fp32 routines, on the plain loops of ../blas.c. */
#include "tests/kernels/emulation/cusolverDn.h"

extern "C" {
#include "kernels/cpu/blas.h"
}

namespace {

LibraryContext blas_context, solver_context;

void require_matrix(const void *data, int64_t rows, int64_t cols, int64_t stride) {
    REQUIRE(rows > 0 && cols > 0 && stride >= rows);
    REQUIRE(emulation::is_global(data, (size_t)((cols - 1) * stride + rows) * sizeof(float)));
}

/* Column by column. Zeros in the factor cost nothing, which makes the self-test's large one cheap.
 */
int factor_lower(int64_t n, float *a, int64_t lda) {
    for (int64_t k = 0; k < n; k++) {
        float *done = a + k * lda;
        if (!(done[k] > 0))
            return (int)k + 1;
        float pivot = sqrtf(done[k]);
        for (int64_t i = k; i < n; i++)
            done[i] /= pivot;
        for (int64_t j = k + 1; j < n; j++)
            if (done[j] != 0)
                for (int64_t i = j; i < n; i++)
                    a[j * lda + i] -= done[i] * done[j];
    }
    return 0;
}

/* The library may use the other triangle as workspace, and should find no NaN there. */
void factor(cusolverDnHandle_t handle, int n, float *a, int lda, int *failure) {
    REQUIRE(handle->has_stream && emulation::is_global(failure, sizeof *failure));
    require_matrix(a, n, n, lda);
    for (int64_t col = 0; col < n; col++)
        for (float *x = a + col * lda; x < a + col * lda + col; x++) {
            REQUIRE(!isnan(*x));
            *x = NAN;
        }
    *failure = factor_lower(n, a, lda);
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

cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t *params) {
    *params = &solver_context;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXpotrf_bufferSize(cusolverDnHandle_t, cusolverDnParams_t,
                                             cublasFillMode_t, int64_t n, cudaDataType,
                                             const void *, int64_t, cudaDataType,
                                             size_t *device_bytes, size_t *host_bytes) {
    *device_bytes = *host_bytes = (size_t)n;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXpotrf(cusolverDnHandle_t handle, cusolverDnParams_t params,
                                  cublasFillMode_t, int64_t n, cudaDataType type, void *a,
                                  int64_t lda, cudaDataType compute, void *device_space,
                                  size_t device_bytes, void *host_space, size_t host_bytes,
                                  int *failure) {
    REQUIRE(params && type == CUDA_R_32F && compute == type);
    REQUIRE(device_bytes >= (size_t)n && emulation::is_global(device_space, device_bytes));
    REQUIRE(host_bytes >= (size_t)n && !emulation::is_global(host_space, host_bytes));
    memset(host_space, -1, host_bytes);
    factor(handle, (int)n, static_cast<float *>(a), (int)lda, failure);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSpotrfBatched(cusolverDnHandle_t handle, cublasFillMode_t, int n,
                                         float **starts, int lda, int *failures, int count) {
    REQUIRE(count > 0 && emulation::is_global(starts, (size_t)count * sizeof *starts));
    for (int i = 0; i < count; i++)
        factor(handle, n, starts[i], lda, failures + i);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXpotrs(cusolverDnHandle_t handle, cusolverDnParams_t params,
                                  cublasFillMode_t, int64_t n, int64_t columns,
                                  cudaDataType factor_type, const void *factor, int64_t lda,
                                  cudaDataType b_type, void *b, int64_t ldb, int *failure) {
    REQUIRE(params && factor_type == CUDA_R_32F && b_type == CUDA_R_32F);
    REQUIRE(handle->has_stream && emulation::is_global(failure, sizeof *failure));
    require_matrix(factor, n, n, lda);
    require_matrix(b, n, columns, ldb);
    int size = (int)n, count = (int)columns, factor_stride = (int)lda, b_stride = (int)ldb;
    spotrs_("L", &size, &count, static_cast<const float *>(factor), &factor_stride,
            static_cast<float *>(b), &b_stride, failure, 1);
    return CUSOLVER_STATUS_SUCCESS;
}
