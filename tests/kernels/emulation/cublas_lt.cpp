/* cuBLASLt's product in plain loops, under the rules that its manual states.
 * QD_EMULATED_FLAW makes float products 1% too large, as a device that must be refused. */
#include "kernels/math/grid.h"
#include "tests/kernels/emulation/cublasLt.h"

#include <cstdlib>
#include <numeric>
#include <vector>

namespace {

qd_type type_of(const Layout &m) {
    constexpr qd_type types[] = {QD_F32, QD_BF16, QD_I32, QD_U8, QD_U8};
    return types[m.type];
}

/* Scales for rows and columns are Hopper's alone, and the heuristic wants their pointers too. */
bool has_vector_scales(const Operation &operation) {
    int major = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    return major == 9 && operation.scales[0] && operation.scales[1] &&
           operation.scale_modes[0] == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F &&
           operation.scale_modes[1] == operation.scale_modes[0];
}

bool is_supported(const Operation &operation, const Layout &a, const Layout &b, const Layout &d) {
    bool along_sums =
        operation.operations[0] == CUBLAS_OP_T && operation.operations[1] == CUBLAS_OP_N;
    bool in_floats = operation.compute == CUBLAS_COMPUTE_32F && operation.scale == CUDA_R_32F &&
                     (d.type == CUDA_R_16BF || d.type == CUDA_R_32F);
    if (b.type != a.type)
        return false;
    if (a.type == CUDA_R_8F_E4M3)
        return in_floats && along_sums && has_vector_scales(operation) &&
               (a.stride | b.stride | a.rows | (d.stride | d.rows) * qd_type_size(type_of(d))) %
                       16 ==
                   0;
    if (operation.scales[0] || operation.scales[1])
        return false;
    if (a.type == CUDA_R_16BF)
        return in_floats;
    return operation.compute == CUBLAS_COMPUTE_32I && operation.scale == CUDA_R_32I &&
           a.type == CUDA_R_8I && d.type == CUDA_R_32I && along_sums &&
           (a.stride | b.stride | d.stride | a.rows | a.cols) % 4 == 0;
}

void require_scales(const float *scales, int64_t count) {
    REQUIRE((uintptr_t)scales % 16 == 0 &&
            emulation::is_global(scales, (size_t)count * sizeof *scales));
}

float element_of(const void *data, const Layout &m, int64_t at) {
    return m.type == CUDA_R_8I ? (float)static_cast<const int8_t *>(data)[at]
           : m.type == CUDA_R_8F_E4M3
               ? qd_bits_code(QD_E4M3, static_cast<const uint8_t *>(data)[at])
               : qd_load(data, QD_BF16, at);
}

void require_placed(const void *data, const Layout &m, uint32_t alignment) {
    int64_t size = qd_type_size(type_of(m));
    REQUIRE((uintptr_t)data % alignment == 0 && m.stride * size % alignment == 0);
    REQUIRE(emulation::is_global(data, (size_t)(((m.cols - 1) * m.stride + m.rows) * size)));
}

/* Its columns, or else its rows, one after another. */
template <class T> std::vector<T> lines_of(const void *data, const Layout &m, bool columns) {
    std::vector<T> lines((size_t)(m.rows * m.cols));
    for (int64_t col = 0; col < m.cols; col++)
        for (int64_t row = 0; row < m.rows; row++)
            lines[(size_t)(columns ? col * m.rows + row : row * m.cols + col)] =
                (T)element_of(data, m, col * m.stride + row);
    return lines;
}

/* Calls write(index in d, sum). */
template <class T, class Write>
void multiply(const Operation &operation, const void *a_data, const Layout &a, const void *b_data,
              const Layout &b, const Layout &d, Write write) {
    bool turn_a = operation.operations[0] == CUBLAS_OP_T;
    bool turn_b = operation.operations[1] == CUBLAS_OP_T;
    int64_t depth = turn_a ? a.rows : a.cols;
    REQUIRE(depth == (turn_b ? b.cols : b.rows));
    REQUIRE(d.rows == (turn_a ? a.cols : a.rows) && d.cols == (turn_b ? b.rows : b.cols));
    std::vector<T> rows = lines_of<T>(a_data, a, turn_a), cols = lines_of<T>(b_data, b, !turn_b);
    for (int64_t j = 0; j < d.cols; j++)
        for (int64_t i = 0; i < d.rows; i++) {
            const T *row = rows.data() + i * depth;
            write(j * d.stride + i,
                  std::transform_reduce(row, row + depth, cols.data() + j * depth, T()));
        }
}

} // namespace

const char *cublasLtGetStatusString(cublasStatus_t) {
    return "not supported";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit(Layout *layout, cudaDataType type, uint64_t rows,
                                        uint64_t cols, int64_t stride) {
    REQUIRE(rows && cols && stride >= (int64_t)rows);
    *layout = {type, (int64_t)rows, (int64_t)cols, stride};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit(Operation *operation, cublasComputeType_t compute,
                                      cudaDataType scale) {
    *operation = {compute, scale, {CUBLAS_OP_N, CUBLAS_OP_N}};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(Operation *operation,
                                              cublasLtMatmulDescAttributes_t which,
                                              const void *value, size_t size) {
    void *places[] = {&operation->operations[0],  &operation->operations[1],
                      &operation->scale_modes[0], &operation->scale_modes[1],
                      &operation->scales[0],      &operation->scales[1]};
    REQUIRE(size ==
            (which < CUBLASLT_MATMUL_DESC_A_SCALE_POINTER ? sizeof(int32_t) : sizeof(void *)));
    memcpy(places[which], value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit(Preference *preference) {
    *preference = {{256, 256, 256, 256}, 0};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(Preference *preference,
                                                    cublasLtMatmulPreferenceAttributes_t which,
                                                    const void *value, size_t size) {
    bool is_workspace = which == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
    REQUIRE(size == (is_workspace ? sizeof(uint64_t) : sizeof(uint32_t)));
    if (is_workspace)
        memcpy(&preference->workspace, value, size);
    else if (which != CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        memcpy(&preference->alignments[which], value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, Operation *operation, Layout *a,
                                              Layout *b, Layout *c, Layout *d,
                                              Preference *preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *found) {
    REQUIRE(wanted > 0 && c == d);
    *found = is_supported(*operation, *a, *b, *d);
    *results = {*preference, CUBLAS_STATUS_SUCCESS};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, Operation *operation, const void *alpha,
                              const void *a_data, Layout *a, const void *b_data, Layout *b,
                              const void *beta, const void *c_data, Layout *c, void *d_data,
                              Layout *d, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspace_bytes, cudaStream_t) {
    REQUIRE(is_supported(*operation, *a, *b, *d) && c_data == d_data);
    REQUIRE(workspace_bytes >= algo->workspace && (uintptr_t)workspace % 256 == 0);
    REQUIRE(emulation::is_global(workspace, workspace_bytes));
    require_placed(a_data, *a, algo->alignments[0]);
    require_placed(b_data, *b, algo->alignments[1]);
    require_placed(c_data, *c, algo->alignments[2]);
    require_placed(d_data, *d, algo->alignments[3]);
    if (operation->compute == CUBLAS_COMPUTE_32I) {
        REQUIRE(*static_cast<const int32_t *>(alpha) == 1 && !*static_cast<const int32_t *>(beta));
        multiply<int32_t>(*operation, a_data, *a, b_data, *b, *d, [&](int64_t at, int32_t sum) {
            static_cast<int32_t *>(d_data)[at] = sum;
        });
        return CUBLAS_STATUS_SUCCESS;
    }
    float weight = *static_cast<const float *>(alpha), keep = *static_cast<const float *>(beta);
    if (getenv("QD_EMULATED_FLAW"))
        weight *= 1.01F;
    bool scaled = a->type == CUDA_R_8F_E4M3;
    if (scaled) {
        REQUIRE(((uintptr_t)a_data | (uintptr_t)b_data | (uintptr_t)d_data) % 16 == 0);
        require_scales(operation->scales[0], d->rows);
        require_scales(operation->scales[1], d->cols);
    }
    multiply<float>(*operation, a_data, *a, b_data, *b, *d, [&](int64_t at, float sum) {
        if (scaled)
            sum *= operation->scales[0][at % d->stride] * operation->scales[1][at / d->stride];
        float old = keep == 0 ? 0 : keep * qd_load(c_data, type_of(*c), at);
        qd_store(d_data, type_of(*d), at, weight * sum + old);
    });
    return CUBLAS_STATUS_SUCCESS;
}
