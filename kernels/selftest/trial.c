#include "kernels/selftest/trial.h"

#include "kernels/math/random.h"

#include <assert.h>
#include <stdlib.h>

enum { GUARD = 64, GUARD_BYTE = 0xFF }; /* elements on either side, and what fills them */

static void *allocate(int64_t count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    if (!memory)
        abort();
    return memory;
}

static uint64_t next_key(qd_trial *trial) {
    return qd_key(1, trial->draws++);
}

static float as_bf16(float x) {
    return qd_bf16_widen(qd_bf16_narrow(x));
}

void *qd_trial_draft(qd_trial *trial, int64_t count, size_t size) {
    assert(trial->draft_count < QD_TRIAL_CAPACITY);
    return trial->drafts[trial->draft_count++] = allocate(count, size);
}

float *qd_trial_draw(qd_trial *trial, int64_t count, float spread) {
    float *values = qd_trial_draft(trial, count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = as_bf16(spread * qd_normal(next_key(trial)));
    return values;
}

int32_t qd_trial_pick(qd_trial *trial, int32_t low, int32_t high) {
    return low + (int32_t)(next_key(trial) % ((uint64_t)high - (uint64_t)low + 1));
}

static qd_mat guarded(qd_trial *trial, qd_layout layout, qd_type type, int64_t rows, int64_t cols) {
    int64_t stride = layout == QD_DENSE     ? cols
                     : layout == QD_ALIGNED ? qd_ceil_div(cols, 16) * 16 + 16
                                            : (cols + 2) | 1;
    int64_t count = GUARD + rows * stride + GUARD, bytes = count * qd_type_size(type);
    qd_mat whole = qd_mat_of(trial->ops->alloc(bytes), type, 1, count);
    void *guards = memset(allocate(bytes, 1), GUARD_BYTE, (size_t)bytes);
    trial->ops->upload(whole, guards, type);
    free(guards);
    qd_mat view = {qd_mat_at(whole, 0, GUARD + (layout == QD_ODD)), type, rows, cols, stride};
    assert(trial->matrix_count < QD_TRIAL_CAPACITY);
    trial->matrices[trial->matrix_count++] = (qd_guarded){whole, view};
    return view;
}

qd_mat qd_trial_output(qd_trial *trial, qd_type type, int64_t rows, int64_t cols) {
    return guarded(trial, trial->layout, type, rows, cols);
}

qd_mat qd_trial_given(qd_trial *trial, qd_type type, int64_t rows, int64_t cols,
                      const float *values) {
    qd_mat m = qd_trial_output(trial, type, rows, cols);
    void *host = allocate(rows * cols, (size_t)qd_type_size(type));
    for (int64_t i = 0; i < rows * cols; i++)
        qd_store_value(host, type, i, values[i]);
    trial->ops->upload(m, host, type);
    free(host);
    return m;
}

qd_mat qd_trial_normal(qd_trial *trial, qd_type type, int64_t rows, int64_t cols, float spread) {
    return qd_trial_given(trial, type, rows, cols, qd_trial_draw(trial, rows * cols, spread));
}

qd_mat qd_trial_uniform(qd_trial *trial, qd_type type, int64_t rows, int64_t cols, float low,
                        float high) {
    float *values = qd_trial_draft(trial, rows * cols, sizeof *values);
    for (int64_t i = 0; i < rows * cols; i++)
        values[i] = as_bf16(low + (high - low) * qd_uniform(next_key(trial)));
    return qd_trial_given(trial, type, rows, cols, values);
}

qd_mat qd_trial_integers(qd_trial *trial, qd_type type, int64_t rows, int64_t cols, int32_t low,
                         int32_t high) {
    float *values = qd_trial_draft(trial, rows * cols, sizeof *values);
    for (int64_t i = 0; i < rows * cols; i++)
        values[i] = (float)qd_trial_pick(trial, low, high);
    return qd_trial_given(trial, type, rows, cols, values);
}

void *qd_trial_structs(qd_trial *trial, const void *host, int64_t count, size_t size) {
    qd_mat m = guarded(trial, QD_DENSE, QD_U8, count, (int64_t)size);
    trial->ops->upload(m, host, QD_U8);
    return m.data;
}

void qd_trial_keep_host(qd_trial *trial, const char *name, const void *host, qd_type type,
                        int64_t count, qd_tolerance tolerance) {
    double *values = qd_trial_draft(trial, count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = type == QD_I32 ? (double)((const int32_t *)host)[i] : qd_load(host, type, i);
    assert(trial->kept_count < QD_TRIAL_CAPACITY);
    trial->kept[trial->kept_count++] = (qd_kept){name, values, count, tolerance};
}

static void *download(qd_trial *trial, qd_mat m) {
    void *host = allocate(m.rows * m.cols, (size_t)qd_type_size(m.type));
    trial->ops->download(host, m.type, m);
    return host;
}

void qd_trial_keep(qd_trial *trial, const char *name, qd_mat m, qd_tolerance tolerance) {
    void *host = download(trial, m);
    qd_trial_keep_host(trial, name, host, m.type, m.rows * m.cols, tolerance);
    free(host);
}

void qd_trial_keep_upper(qd_trial *trial, const char *name, qd_mat m, qd_tolerance tolerance) {
    float *values = qd_trial_draft(trial, m.rows * m.cols, sizeof *values);
    trial->ops->download(values, QD_F32, m);
    for (int64_t row = 0; row < m.rows; row++)
        memset(values + row * m.cols, 0, (size_t)(row % m.cols) * sizeof *values);
    qd_trial_keep_host(trial, name, values, QD_F32, m.rows * m.cols, tolerance);
}

bool qd_trial_guards_hold(qd_trial *trial) {
    bool hold = true;
    for (int i = 0; i < trial->matrix_count; i++) {
        qd_mat whole = trial->matrices[i].whole, view = trial->matrices[i].view;
        int64_t size = qd_type_size(view.type);
        uint8_t *bytes = download(trial, whole);
        for (int64_t row = 0; row < view.rows; row++)
            memset(bytes + ((char *)qd_mat_at(view, row, 0) - (char *)whole.data), GUARD_BYTE,
                   (size_t)(view.cols * size));
        for (int64_t j = 0; j < whole.cols * size; j++)
            hold &= bytes[j] == GUARD_BYTE;
        free(bytes);
    }
    return hold;
}

void qd_trial_release(qd_trial *trial) {
    for (int i = 0; i < trial->matrix_count; i++)
        trial->ops->free(trial->matrices[i].whole.data);
    for (int i = 0; i < trial->draft_count; i++)
        free(trial->drafts[i]);
}
