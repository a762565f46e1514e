/* Products through cuBLAS. It is column-major, so it sees every matrix transposed and is asked
 * for c^T = b^T a^T. */
#include "kernels/cuda/matmul.cuh"

#include <array>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <map>

namespace gpu {
namespace {

constexpr uint64_t LIBRARY_BYTES = 32 << 20; /* the workspace that NVIDIA advises for Hopper */
constexpr size_t MOST_PLANS = 4096;

void check_blas(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
        fail(status == CUBLAS_STATUS_ALLOC_FAILED, "multiplying matrices",
             cublasLtGetStatusString(status));
}

/* A plan holds for any call with the same flags, types, shapes, strides and alignments. */
using Signature = std::array<int64_t, 16>;

struct Library {
    cublasLtHandle_t handle = nullptr;
    void *space = alloc(LIBRARY_BYTES);
    std::map<Signature, cublasLtMatmulAlgo_t> plans;

    Library() {
        check_blas(cublasLtCreate(&handle));
    }
};

/* Of every row, up to the 256 bytes that the library assumes unless it is told. */
uint32_t alignment_of(qd_mat m) {
    uintptr_t bits = (uintptr_t)m.data | (uintptr_t)(m.stride * qd_type_size(m.type)) | 256;
    return (uint32_t)(bits & -bits);
}

struct Matrix {
    cublasLtMatrixLayoutOpaque_t layout;
    uint32_t alignment;

    explicit Matrix(qd_mat m) : layout(), alignment(alignment_of(m)) {
        cudaDataType type = m.type == QD_BF16  ? CUDA_R_16BF
                            : m.type == QD_F32 ? CUDA_R_32F
                            : m.type == QD_I32 ? CUDA_R_32I
                                               : CUDA_R_8I;
        check_blas(
            cublasLtMatrixLayoutInit(&layout, type, (uint64_t)m.cols, (uint64_t)m.rows, m.stride));
    }
};

/* In the library's terms: `first` is our b, and `second` our a. */
struct Product {
    cublasLtMatmulDescOpaque_t operation;
    Matrix first, second, result;

    Product(qd_mat c, qd_mat a, qd_mat b, int flags) : operation(), first(b), second(a), result(c) {
        bool integer = c.type == QD_I32;
        check_blas(cublasLtMatmulDescInit(&operation,
                                          integer ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                                          integer ? CUDA_R_32I : CUDA_R_32F));
        transpose(CUBLASLT_MATMUL_DESC_TRANSA, flags & QD_TRANSPOSE_B);
        transpose(CUBLASLT_MATMUL_DESC_TRANSB, flags & QD_TRANSPOSE_A);
    }

    void transpose(cublasLtMatmulDescAttributes_t side, bool wanted) {
        int32_t value = wanted ? CUBLAS_OP_T : CUBLAS_OP_N;
        check_blas(cublasLtMatmulDescSetAttribute(&operation, side, &value, sizeof value));
    }
};

/* The heuristic's first choice, never a timed one, so that every run takes the same. */
cublasLtMatmulAlgo_t plan(cublasLtHandle_t handle, Product &p) {
    cublasLtMatmulPreferenceOpaque_t preference;
    check_blas(cublasLtMatmulPreferenceInit(&preference));
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
        check_blas(
            cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, LIBRARY_BYTES);
    /* The other ways to split a sum round its parts to the output's type. */
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           (uint32_t)CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, p.first.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, p.second.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, p.result.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, p.result.alignment);
    cublasLtMatmulHeuristicResult_t best = {};
    int found = 0;
    check_blas(cublasLtMatmulAlgoGetHeuristic(handle, &p.operation, &p.first.layout,
                                              &p.second.layout, &p.result.layout, &p.result.layout,
                                              &preference, 1, &best, &found));
    check_blas(found ? best.state : CUBLAS_STATUS_NOT_SUPPORTED);
    return best.algo;
}

Signature signature_of(qd_mat c, qd_mat a, qd_mat b, int flags) {
    Signature signature = {flags & (QD_TRANSPOSE_A | QD_TRANSPOSE_B)};
    size_t i = 1;
    for (qd_mat m : {c, a, b})
        for (int64_t fact : {(int64_t)m.type, m.rows, m.cols, m.stride, (int64_t)alignment_of(m)})
            signature.at(i++) = fact;
    return signature;
}

/* `one` and `keep`, the weights of the product and of the old c, have the type of the sums. */
void run(qd_mat c, qd_mat a, qd_mat b, int flags, const void *one, const void *keep) {
    static Library library;
    Product p(c, a, b, flags);
    if (library.plans.size() == MOST_PLANS)
        library.plans.clear();
    auto [entry, is_new] = library.plans.try_emplace(signature_of(c, a, b, flags));
    if (is_new)
        entry->second = plan(library.handle, p);
    check_blas(cublasLtMatmul(library.handle, &p.operation, one, b.data, &p.first.layout, a.data,
                              &p.second.layout, keep, c.data, &p.result.layout, c.data,
                              &p.result.layout, &entry->second, library.space, LIBRARY_BYTES,
                              stream));
}

} // namespace

void matmul(qd_mat c, qd_mat a, qd_mat b, int flags) {
    float one = 1, keep = flags & QD_ACCUMULATE ? 1 : 0;
    if (!a.rows || !a.cols || !c.cols) {
        if (!(flags & QD_ACCUMULATE))
            zero(c);
        return;
    }
    if (!(flags & QD_UPPER))
        return run(c, a, b, flags, &one, &keep);
    /* cuBLAS has no triangular product of bf16. A few strips that start at the diagonal do little
     * more than half the work of the square, and each is still large enough to fill the device. */
    int64_t n = c.cols, strip = QD_MAX(round_up(qd_ceil_div(n, 12), 256), 512);
    for (int64_t first = 0; first < n; first += strip) {
        qd_mat part = qd_mat_block(c, first, first, strip, n);
        run(part, (flags & QD_TRANSPOSE_A ? qd_mat_cols : qd_mat_rows)(a, first, part.rows),
            (flags & QD_TRANSPOSE_B ? qd_mat_rows : qd_mat_cols)(b, first, part.cols), flags, &one,
            &keep);
    }
}

void matmul_bytes(qd_mat c, qd_mat a, qd_mat b) {
    int32_t one = 1, keep = 0;
    run(c, a, b, QD_TRANSPOSE_B, &one, &keep);
}

/* The library's default mode never takes TF32 for this call. */
void add_stacked_products(qd_mat c, qd_mat a, qd_mat b, int64_t count, int64_t b_step) {
    static cublasHandle_t handle;
    if (!handle) {
        check_blas(cublasCreate(&handle));
        check_blas(cublasSetStream(handle, stream));
    }
    float one = 1;
    int64_t height = c.rows / count;
    check_blas(cublasSgemmStridedBatched(handle, CUBLAS_OP_T, CUBLAS_OP_N, (int)c.cols, (int)height,
                                         (int)a.cols, &one, row_of<float>(b, 0), (int)b.stride,
                                         b_step * b.stride, row_of<float>(a, 0), (int)a.stride,
                                         height * a.stride, &one, row_of<float>(c, 0),
                                         (int)c.stride, height * c.stride, (int)count));
}

} // namespace gpu
