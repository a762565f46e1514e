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
/* Each number of tokens that an expert may get is a shape of its own. These take about 35 MB. */
constexpr size_t MOST_PLANS = 1 << 17;
/* A square of this side is 128 tiles of 128 x 256: one wave on an H100's 132 multiprocessors. */
constexpr int64_t TRIANGLE_STRIP = 2048;

void check_blas(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS)
        fail(status == CUBLAS_STATUS_ALLOC_FAILED, "multiplying matrices",
             cublasLtGetStatusString(status));
}

/* A plan holds for any call with the same flags, types, shapes, strides and alignments. */
using Signature = std::array<int64_t, 16>;
using Plan = cublasLtMatmulHeuristicResult_t;

struct Library {
    cublasLtHandle_t handle = nullptr;
    void *space = alloc(LIBRARY_BYTES);
    std::map<Signature, Plan> plans;

    Library() {
        check_blas(cublasLtCreate(&handle));
    }
};

Library &library() {
    static Library instance;
    return instance;
}

/* Of every row, up to the 256 bytes that the library assumes unless it is told. */
uint32_t alignment_of(qd_mat m) {
    uintptr_t bits = (uintptr_t)m.data | (uintptr_t)(m.stride * qd_type_size(m.type)) | 256;
    return (uint32_t)(bits & -bits);
}

Signature signature_of(qd_mat c, qd_mat a, qd_mat b, int flags) {
    Signature signature = {flags & (QD_TRANSPOSE_A | QD_TRANSPOSE_B)};
    size_t i = 1;
    for (qd_mat m : {c, a, b})
        for (int64_t fact : {(int64_t)m.type, m.rows, m.cols, m.stride, (int64_t)alignment_of(m)})
            signature.at(i++) = fact;
    return signature;
}

struct Matrix {
    void *data;
    cublasLtMatrixLayoutOpaque_t layout;
    uint32_t alignment;

    Matrix(qd_mat m, bool integer) : data(m.data), layout(), alignment(alignment_of(m)) {
        cudaDataType type = m.type == QD_BF16  ? CUDA_R_16BF
                            : m.type == QD_F32 ? CUDA_R_32F
                            : m.type == QD_I32 ? CUDA_R_32I
                            : integer          ? CUDA_R_8I
                                               : CUDA_R_8F_E4M3;
        check_blas(
            cublasLtMatrixLayoutInit(&layout, type, (uint64_t)m.cols, (uint64_t)m.rows, m.stride));
    }
};

/* In the library's terms: `first` is our b, and `second` our a. */
struct Product {
    bool integer;
    Signature signature;
    cublasLtMatmulDescOpaque_t operation;
    Matrix first, second, result;

    Product(qd_mat c, qd_mat a, qd_mat b, int flags)
        : integer(c.type == QD_I32), signature(signature_of(c, a, b, flags)), operation(),
          first(b, integer), second(a, integer), result(c, integer) {
        check_blas(cublasLtMatmulDescInit(&operation,
                                          integer ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                                          integer ? CUDA_R_32I : CUDA_R_32F));
        set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA,
                     flags & QD_TRANSPOSE_B ? CUBLAS_OP_T : CUBLAS_OP_N);
        set<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB,
                     flags & QD_TRANSPOSE_A ? CUBLAS_OP_T : CUBLAS_OP_N);
    }

    template <class T> void set(cublasLtMatmulDescAttributes_t attribute, T value) {
        check_blas(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof(T)));
    }
};

/* Scales for rows and columns came with cuBLAS 12.9. */
constexpr bool HAS_VECTOR_SCALES = CUBLAS_VERSION >= 120900;

/* Fast accumulation stays off, so the tensor cores' narrow sums are moved to fp32 as they go. */
Product fp8_product(qd_mat c, ScaledBytes a, ScaledBytes b) {
    Product p(c, a.bytes, b.bytes, QD_TRANSPOSE_B);
    p.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, b.scales);
    p.set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, a.scales);
#if CUBLAS_VERSION >= 120900
    for (auto side : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE})
        p.set<int32_t>(side, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
#endif
    return p;
}

/* The heuristic's first choice, never a timed one, so that every run takes the same. Its `state`
 * says if there is none. */
Plan choose_plan(Product &p) {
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
    Plan best = {};
    int found = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        library().handle, &p.operation, &p.first.layout, &p.second.layout, &p.result.layout,
        &p.result.layout, &preference, 1, &best, &found);
    if (status != CUBLAS_STATUS_SUCCESS || !found)
        best.state = status == CUBLAS_STATUS_SUCCESS ? CUBLAS_STATUS_NOT_SUPPORTED : status;
    return best;
}

Plan plan_for(Product &p) {
    auto &plans = library().plans;
    if (plans.size() == MOST_PLANS)
        plans.clear();
    auto [entry, is_new] = plans.try_emplace(p.signature);
    if (is_new)
        entry->second = choose_plan(p);
    return entry->second;
}

/* `keep`, the weight of the old c, has the type of the sums. */
template <class Sum> void run(Product p, Sum keep) {
    Sum one = 1;
    Plan plan = plan_for(p);
    check_blas(plan.state);
    check_blas(cublasLtMatmul(library().handle, &p.operation, &one, p.first.data, &p.first.layout,
                              p.second.data, &p.second.layout, &keep, p.result.data,
                              &p.result.layout, p.result.data, &p.result.layout, &plan.algo,
                              library().space, LIBRARY_BYTES, stream));
}

} // namespace

void matmul(qd_mat c, qd_mat a, qd_mat b, int flags) {
    float keep = flags & QD_ACCUMULATE ? 1 : 0;
    if (!a.rows || !a.cols || !c.cols) {
        if (!(flags & QD_ACCUMULATE))
            zero(c);
        return;
    }
    if (!(flags & QD_UPPER))
        return run(Product(c, a, b, flags), keep);
    /* cuBLAS has no triangular product of bf16, so it is given strips that start at the diagonal.
     * Thinner ones would skip more of the square, but leave multiprocessors idle. */
    for (int64_t first = 0; first < c.cols; first += TRIANGLE_STRIP) {
        qd_mat part = qd_mat_block(c, first, first, TRIANGLE_STRIP, c.cols);
        run(Product(part, (flags & QD_TRANSPOSE_A ? qd_mat_cols : qd_mat_rows)(a, first, part.rows),
                    (flags & QD_TRANSPOSE_B ? qd_mat_rows : qd_mat_cols)(b, first, part.cols),
                    flags),
            keep);
    }
}

void matmul_bytes(qd_mat c, qd_mat a, qd_mat b) {
    run<int32_t>(Product(c, a, b, QD_TRANSPOSE_B), 0);
}

bool offers_fp8(qd_mat c, ScaledBytes a, ScaledBytes b) {
    if (!HAS_VECTOR_SCALES || c.cols % INTEGER_MULTIPLE || alignment_of(c) < INTEGER_MULTIPLE)
        return false;
    Product p = fp8_product(c, a, b);
    return plan_for(p).state == CUBLAS_STATUS_SUCCESS;
}

void matmul_fp8(qd_mat c, ScaledBytes a, ScaledBytes b, bool accumulate) {
    run(fp8_product(c, a, b), accumulate ? 1.0F : 0.0F);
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
