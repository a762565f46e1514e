/* Stands in for cuSOLVER's header, with just what kernels/cuda uses. */
#pragma once

#include "tests/kernels/emulation/cublas_v2.h"

enum cusolverStatus_t { CUSOLVER_STATUS_SUCCESS, CUSOLVER_STATUS_ALLOC_FAILED };

using cusolverDnHandle_t = LibraryContext *;

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle);
cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t);
cusolverStatus_t cusolverDnSpotrf_bufferSize(cusolverDnHandle_t, cublasFillMode_t, int n, float *,
                                             int, int *floats);
cusolverStatus_t cusolverDnSpotrf(cusolverDnHandle_t handle, cublasFillMode_t, int n, float *a,
                                  int lda, float *workspace, int floats, int *failure);
cusolverStatus_t cusolverDnSpotrfBatched(cusolverDnHandle_t handle, cublasFillMode_t, int n,
                                         float **starts, int lda, int *failures, int count);
cusolverStatus_t cusolverDnSpotrs(cusolverDnHandle_t handle, cublasFillMode_t, int n, int columns,
                                  const float *factor, int lda, float *b, int ldb, int *failure);
