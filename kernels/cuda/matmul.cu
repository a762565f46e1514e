/* Products through cuBLAS. It is column-major, so it sees every matrix transposed and is asked
 * for c^T = b^T a^T. */
#include "kernels/cuda/matmul.cuh"

#include <array>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <map>
#include <stdio.h>
#include <string>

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
    qd_mat c, a, b;
    int flags;
    bool integer;
    cublasLtMatmulDescOpaque_t operation;
    Matrix first, second, result;

    Product(qd_mat c, qd_mat a, qd_mat b, int flags)
        : c(c), a(a), b(b), flags(flags), integer(c.type == QD_I32), operation(), first(b, integer),
          second(a, integer), result(c, integer) {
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

    int64_t depth() const {
        return flags & QD_TRANSPOSE_A ? a.rows : a.cols;
    }
};

/* Enough to repeat the call elsewhere. */
std::string describe(const Product &p) {
    auto matrix = [&](qd_mat m, bool transposed) {
        const char *type = m.type == QD_BF16  ? "bf16"
                           : m.type == QD_F32 ? "fp32"
                           : m.type == QD_I32 ? "int32"
                           : p.integer        ? "int8"
                                              : "fp8";
        char text[128];
        snprintf(text, sizeof text, "(%s %lldx%lld, stride %lld, align %u)%s", type,
                 (long long)m.rows, (long long)m.cols, (long long)m.stride, alignment_of(m),
                 transposed ? "^T" : "");
        return std::string(text);
    };
    return matrix(p.c, false) + " = " + matrix(p.a, p.flags & QD_TRANSPOSE_A) + " " +
           matrix(p.b, p.flags & QD_TRANSPOSE_B) + " in cuBLASLt " +
           std::to_string(cublasLtGetVersion());
}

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
Plan first_plan(Product &p, cublasLtReductionScheme_t splitting) {
    cublasLtMatmulPreferenceOpaque_t preference;
    check_blas(cublasLtMatmulPreferenceInit(&preference));
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
        check_blas(
            cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, LIBRARY_BYTES);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, (uint32_t)splitting);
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

/* Since cuBLAS 12.6.3, some plans sum wrongly where their parts do not divide the depth. */
bool splits_evenly(const Plan &plan, int64_t depth) {
    int32_t parts = 0;
    size_t written = 0;
    check_blas(cublasLtMatmulAlgoConfigGetAttribute(&plan.algo, CUBLASLT_ALGO_CONFIG_SPLITK_NUM,
                                                    &parts, sizeof parts, &written));
    return parts <= 1 || depth % parts == 0;
}

/* The other ways to split a sum round its parts to the output's type. */
Plan choose_plan(Product &p) {
    Plan plan = {};
    for (auto splitting :
         {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_NONE}) {
        plan = first_plan(p, splitting);
        if (plan.state != CUBLAS_STATUS_SUCCESS || splits_evenly(plan, p.depth()))
            return plan;
    }
    plan.state = CUBLAS_STATUS_NOT_SUPPORTED;
    return plan;
}

Plan &plan_for(Product &p) {
    auto &plans = library().plans;
    if (plans.size() == MOST_PLANS)
        plans.clear();
    auto [entry, is_new] = plans.try_emplace(signature_of(p.c, p.a, p.b, p.flags));
    if (is_new)
        entry->second = choose_plan(p);
    return entry->second;
}

/* Returns false, with c unchanged, if the library has no plan or refuses its own. `keep`, the
 * weight of the old c, has the type of the sums. */
template <class Sum> bool run(Product &p, Sum keep) {
    Sum one = 1;
    Plan &plan = plan_for(p);
    if (plan.state != CUBLAS_STATUS_SUCCESS)
        return false;
    plan.state = cublasLtMatmul(library().handle, &p.operation, &one, p.first.data, &p.first.layout,
                                p.second.data, &p.second.layout, &keep, p.result.data,
                                &p.result.layout, p.result.data, &p.result.layout, &plan.algo,
                                library().space, LIBRARY_BYTES, stream);
    if (plan.state != CUBLAS_STATUS_SUCCESS && plan.state != CUBLAS_STATUS_NOT_SUPPORTED)
        fail(plan.state == CUBLAS_STATUS_ALLOC_FAILED, ("multiplying " + describe(p)).c_str(),
             cublasLtGetStatusString(plan.state));
    return plan.state == CUBLAS_STATUS_SUCCESS;
}

/* Only a product far larger than any before it, so that the log stays short and has the worst. */
void log_refusal(Product &p) {
    static int64_t largest;
    int64_t size = p.c.rows * p.c.cols * p.depth();
    if (size <= 8 * largest)
        return;
    largest = size;
    fprintf(stderr, "quantd: A slower kernel computes %s: %s\n", describe(p).c_str(),
            cublasLtGetStatusString(plan_for(p).state));
}

void multiply(qd_mat c, qd_mat a, qd_mat b, int flags) {
    Product p(c, a, b, flags);
    if (p.integer ? run<int32_t>(p, 0) : run<float>(p, flags & QD_ACCUMULATE ? 1 : 0))
        return;
    log_refusal(p);
    matmul_fallback(c, a, b, flags);
}

} // namespace

void matmul(qd_mat c, qd_mat a, qd_mat b, int flags) {
    if (!a.rows || !a.cols || !c.cols) {
        if (!(flags & QD_ACCUMULATE))
            zero(c);
        return;
    }
    if (!(flags & QD_UPPER))
        return multiply(c, a, b, flags);
    /* cuBLAS has no triangular product of bf16, so it is given strips that start at the diagonal.
     * Thinner ones would skip more of the square, but leave multiprocessors idle. */
    for (int64_t first = 0; first < c.cols; first += TRIANGLE_STRIP) {
        qd_mat part = qd_mat_block(c, first, first, TRIANGLE_STRIP, c.cols);
        multiply(part, (flags & QD_TRANSPOSE_A ? qd_mat_cols : qd_mat_rows)(a, first, part.rows),
                 (flags & QD_TRANSPOSE_B ? qd_mat_rows : qd_mat_cols)(b, first, part.cols), flags);
    }
}

void matmul_bytes(qd_mat c, qd_mat a, qd_mat b) {
    multiply(c, a, b, QD_TRANSPOSE_B);
}

bool offers_fp8(qd_mat c, ScaledBytes a, ScaledBytes b) {
    if (!HAS_VECTOR_SCALES || c.cols % INTEGER_MULTIPLE || alignment_of(c) < INTEGER_MULTIPLE)
        return false;
    Product p = fp8_product(c, a, b);
    return plan_for(p).state == CUBLAS_STATUS_SUCCESS;
}

bool matmul_fp8(qd_mat c, ScaledBytes a, ScaledBytes b, bool accumulate) {
    Product p = fp8_product(c, a, b);
    return run(p, accumulate ? 1.0F : 0.0F);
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
