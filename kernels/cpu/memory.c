/* Moving and converting rows. */
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

static size_t row_bytes(qd_mat m) {
    return (size_t)(m.cols * qd_type_size(m.type));
}

typedef uint16_t unaligned_half __attribute__((aligned(1)));

void qd_cpu_upload(qd_mat m, const void *host, qd_type host_type) {
    QD_PARALLEL_ROWS(m)
    for (int64_t i = 0; i < m.rows; i++) {
        const void *from = (const char *)host + i * m.cols * qd_type_size(host_type);
        const unaligned_half *halves = from;
        float *to = qd_mat_at(m, i, 0);
        if (host_type == m.type)
            memcpy(to, from, row_bytes(m));
        else if (host_type == QD_BF16)
            for (int64_t j = 0; j < m.cols; j++)
                to[j] = qd_bf16_widen(halves[j]);
        else
            for (int64_t j = 0; j < m.cols; j++)
                to[j] = qd_f16_widen(halves[j]);
    }
}

void qd_cpu_download(void *host, qd_type host_type, qd_mat m) {
    QD_PARALLEL_ROWS(m)
    for (int64_t i = 0; i < m.rows; i++) {
        void *to = (char *)host + i * m.cols * qd_type_size(host_type);
        unaligned_half *halves = to;
        const float *from = qd_mat_at(m, i, 0);
        if (host_type == m.type)
            memcpy(to, from, row_bytes(m));
        else
            for (int64_t j = 0; j < m.cols; j++)
                halves[j] = host_type == QD_BF16 ? qd_bf16_narrow(from[j]) : qd_f16_narrow(from[j]);
    }
}

void qd_cpu_zero(qd_mat m) {
    QD_PARALLEL_ROWS(m)
    for (int64_t i = 0; i < m.rows; i++)
        memset(qd_mat_at(m, i, 0), 0, row_bytes(m));
}

void qd_cpu_copy(qd_mat out, qd_mat in) {
    QD_PARALLEL_ROWS(out)
    for (int64_t i = 0; i < out.rows; i++)
        memcpy(qd_row(out, i), qd_row(in, i), row_bytes(out));
}

void qd_cpu_transpose_block(qd_mat out, qd_mat in) {
    int64_t rows = out.rows / QD_LANES * QD_LANES, cols = out.cols / QD_LANES * QD_LANES;
    for (int64_t i = 0; i < rows; i += QD_LANES)
        for (int64_t j = 0; j < cols; j += QD_LANES) {
            qd_vec square[QD_LANES];
            for (int k = 0; k < QD_LANES; k++)
                square[k] = QD_VEC(qd_row(in, j + k) + i);
            qd_vec_transpose(square);
            for (int k = 0; k < QD_LANES; k++)
                QD_VEC(qd_row(out, i + k) + j) = square[k];
        }
    for (int64_t i = 0; i < out.rows; i++)
        for (int64_t j = i < rows ? cols : 0; j < out.cols; j++)
            qd_row(out, i)[j] = qd_row(in, j)[i];
}

void qd_cpu_transpose(qd_mat out, qd_mat in) {
    enum { STRIP = 16 }; /* a cache line of `in` */
    QD_PARALLEL_ROWS(out)
    for (int64_t first = 0; first < out.rows; first += STRIP)
        qd_cpu_transpose_block(qd_mat_block(out, first, 0, STRIP, out.cols),
                               qd_mat_block(in, 0, first, in.rows, STRIP));
}

static void add_row(float *restrict to, const float *from, float factor, int64_t count) {
    for (int64_t j = 0; j < count; j++)
        to[j] += factor * from[j];
}

void qd_cpu_add(qd_mat out, qd_mat in, float factor) {
    QD_PARALLEL_ROWS(out)
    for (int64_t i = 0; i < out.rows; i++)
        add_row(qd_row(out, i), qd_row(in, i), factor, out.cols);
}

void qd_cpu_mix(qd_mat out, qd_mat in, const int32_t *rows, const float *shares, int32_t count,
                bool accumulate) {
    QD_PARALLEL_ROWS(out)
    for (int64_t i = 0; i < out.rows; i++) {
        if (!accumulate)
            memset(qd_row(out, i), 0, row_bytes(out));
        for (int64_t at = i * count; at < (i + 1) * count; at++)
            add_row(qd_row(out, i), qd_row(in, rows ? rows[at] : at), shares ? shares[at] : 1,
                    out.cols);
    }
}
