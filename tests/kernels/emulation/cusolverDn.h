/* Stands in for cuSOLVER's header, with just what kernels/cuda uses. */
#pragma once

#include "tests/kernels/emulation/cublas_v2.h"

enum cusolverStatus_t { CUSOLVER_STATUS_SUCCESS, CUSOLVER_STATUS_ALLOC_FAILED };

using cusolverDnHandle_t = LibraryContext *;
using cusolverDnParams_t = LibraryContext *;

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle);
cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t);
cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t *params);
cusolverStatus_t cusolverDnXpotrf_bufferSize(cusolverDnHandle_t, cusolverDnParams_t,
                                             cublasFillMode_t, int64_t n, cudaDataType,
                                             const void *, int64_t, cudaDataType,
                                             size_t *device_bytes, size_t *host_bytes);
cusolverStatus_t cusolverDnXpotrf(cusolverDnHandle_t handle, cusolverDnParams_t params,
                                  cublasFillMode_t, int64_t n, cudaDataType type, void *a,
                                  int64_t lda, cudaDataType compute, void *device_space,
                                  size_t device_bytes, void *host_space, size_t host_bytes,
                                  int *failure);
cusolverStatus_t cusolverDnSpotrfBatched(cusolverDnHandle_t handle, cublasFillMode_t, int n,
                                         float **starts, int lda, int *failures, int count);
cusolverStatus_t cusolverDnXpotrs(cusolverDnHandle_t handle, cusolverDnParams_t params,
                                  cublasFillMode_t, int64_t n, int64_t columns,
                                  cudaDataType factor_type, const void *factor, int64_t lda,
                                  cudaDataType b_type, void *b, int64_t ldb, int *failure);
