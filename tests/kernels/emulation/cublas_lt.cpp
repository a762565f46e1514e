/* cuBLASLt's product in plain loops, under the rules that its manual states.
 * QD_EMULATED_FLAW makes float products 1% too large, as a device that must be refused.
 * QD_EMULATED_PLANS is "missing" for a heuristic that finds nothing, "refused" for plans that are
 * not supported when they are run, or "failing" for ones that fail then. */
#include "kernels/math/grid.h"
#include "tests/kernels/emulation/cublasLt.h"

#include <cstdlib>
#include <numeric>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace {

bool plans_are(std::string_view state) {
    const char *plans = getenv("QD_EMULATED_PLANS");
    return plans && plans == state;
}

int64_t depth_of(const Operation &operation, const Layout &a) {
    return operation.operations[0] == CUBLAS_OP_T ? a.rows : a.cols;
}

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

/* A matrix's columns, or else its rows. Equal ones are kept once, which makes the self-test's large
 * products cheap. */
template <class T> struct Lines {
    std::vector<std::vector<T>> distinct;
    std::vector<size_t> places; /* of each line, among those */

    Lines(const void *data, const Layout &m, bool columns) {
        std::unordered_map<std::string_view, size_t> seen;
        for (int64_t i = 0; i < (columns ? m.cols : m.rows); i++) {
            std::vector<T> line((size_t)(columns ? m.rows : m.cols));
            for (int64_t j = 0; j < std::ssize(line); j++)
                line[(size_t)j] =
                    (T)element_of(data, m, columns ? i * m.stride + j : j * m.stride + i);
            std::string_view bytes(reinterpret_cast<char *>(line.data()), line.size() * sizeof(T));
            auto [entry, is_new] = seen.try_emplace(bytes, distinct.size());
            places.push_back(entry->second);
            if (is_new)
                distinct.push_back(std::move(line));
        }
    }
};

/* Calls write(row of d, column, sum). In the manner of a known defect, a sum loses what is left
 * over after its equal parts. */
template <class T, class Write>
void multiply(const Operation &operation, int32_t parts, const void *a_data, const Layout &a,
              const void *b_data, const Layout &b, const Layout &d, Write write) {
    bool turn_a = operation.operations[0] == CUBLAS_OP_T;
    bool turn_b = operation.operations[1] == CUBLAS_OP_T;
    int64_t depth = depth_of(operation, a);
    REQUIRE(depth == (turn_b ? b.cols : b.rows));
    REQUIRE(d.rows == (turn_a ? a.cols : a.rows) && d.cols == (turn_b ? b.rows : b.cols));
    Lines<T> rows(a_data, a, turn_a), cols(b_data, b, !turn_b);
    std::vector<T> sums;
    for (const auto &col : cols.distinct)
        for (const auto &row : rows.distinct)
            sums.push_back(
                std::transform_reduce(row.begin(), row.end() - depth % parts, col.begin(), T()));
    for (size_t j = 0; j < cols.places.size(); j++)
        for (size_t i = 0; i < rows.places.size(); i++)
            write((int64_t)i, (int64_t)j,
                  sums[cols.places[j] * rows.distinct.size() + rows.places[i]]);
}

} // namespace

size_t cublasLtGetVersion() {
    return CUBLAS_VERSION;
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "execution failed";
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
    *preference = {{256, 256, 256, 256}, 0, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(Preference *preference,
                                                    cublasLtMatmulPreferenceAttributes_t which,
                                                    const void *value, size_t size) {
    bool is_workspace = which == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
    REQUIRE(size == (is_workspace ? sizeof(uint64_t) : sizeof(uint32_t)));
    if (is_workspace)
        memcpy(&preference->workspace, value, size);
    else if (which == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        memcpy(&preference->splitting, value, size);
    else
        memcpy(&preference->alignments[which], value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, Operation *operation, Layout *a,
                                              Layout *b, Layout *c, Layout *d,
                                              Preference *preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *found) {
    REQUIRE(wanted > 0 && c == d);
    *found = is_supported(*operation, *a, *b, *d) && !plans_are("missing");
    *results = {*preference, CUBLAS_STATUS_SUCCESS};
    bool is_deep = depth_of(*operation, *a) >= 8 * QD_MAX(d->rows, d->cols);
    results->algo.parts =
        is_deep && preference->splitting != CUBLASLT_REDUCTION_SCHEME_NONE ? 4 : 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t,
                                                    void *value, size_t size, size_t *written) {
    REQUIRE(size == sizeof algo->parts);
    memcpy(value, &algo->parts, *written = size);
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
    REQUIRE(!plans_are("missing"));
    if (plans_are("refused") || plans_are("failing"))
        return plans_are("refused") ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_EXECUTION_FAILED;
    if (operation->compute == CUBLAS_COMPUTE_32I) {
        REQUIRE(d->cols <= 1 << 16); /* as in some versions of cuBLAS 13.0 */
        REQUIRE(*static_cast<const int32_t *>(alpha) == 1 && !*static_cast<const int32_t *>(beta));
        multiply<int32_t>(*operation, algo->parts, a_data, *a, b_data, *b, *d,
                          [&](int64_t i, int64_t j, int32_t sum) {
                              static_cast<int32_t *>(d_data)[j * d->stride + i] = sum;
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
    multiply<float>(*operation, algo->parts, a_data, *a, b_data, *b, *d,
                    [&](int64_t i, int64_t j, float sum) {
                        int64_t at = j * d->stride + i;
                        if (scaled)
                            sum *= operation->scales[0][i] * operation->scales[1][j];
                        float old = keep == 0 ? 0 : keep * qd_load(c_data, type_of(*c), at);
                        qd_store_value(d_data, type_of(*d), at, weight * sum + old);
                    });
    return CUBLAS_STATUS_SUCCESS;
}
