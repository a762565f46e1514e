/* Stands in for cuBLAS's header, with just what kernels/cuda uses. */
#pragma once

#include "tests/kernels/emulation/cuda_runtime.h"

#define CUBLAS_VERSION 130000

enum cublasStatus_t {
    CUBLAS_STATUS_SUCCESS,
    CUBLAS_STATUS_ALLOC_FAILED,
    CUBLAS_STATUS_EXECUTION_FAILED,
    CUBLAS_STATUS_NOT_SUPPORTED
};
enum cudaDataType { CUDA_R_32F, CUDA_R_16BF, CUDA_R_32I, CUDA_R_8I, CUDA_R_8F_E4M3 };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasFillMode_t { CUBLAS_FILL_MODE_LOWER };

/* A library's calls must be on the kernels' stream, or a GPU would run them out of order. */
struct LibraryContext {
    bool has_stream;
};

using cublasHandle_t = LibraryContext *;

cublasStatus_t cublasCreate(cublasHandle_t *handle);
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t);
cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t turn_a,
                                         cublasOperation_t turn_b, int m, int n, int k,
                                         const float *alpha, const float *a, int lda,
                                         int64_t a_step, const float *b, int ldb, int64_t b_step,
                                         const float *beta, float *c, int ldc, int64_t c_step,
                                         int count);
