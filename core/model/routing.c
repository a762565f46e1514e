#include "core/model/routing.h"

#include "core/base/memory.h"
#include "kernels/math/random.h"

void qd_route(qd_routing *routing, qd_device *device, qd_router router, qd_mat matrix,
              const float *bias, qd_mat normed) {
    int32_t top_k = router.top_k, count = (int32_t)normed.rows * top_k;
    qd_mat logits = qd_scratch(device, QD_F32, normed.rows, matrix.rows);
    int32_t *chosen = qd_scratch(device, QD_I32, 1, count).data;
    float *weights = qd_scratch(device, QD_F32, 1, count).data;
    device->ops->matmul(logits, normed, matrix, QD_TRANSPOSE_B);
    device->ops->route(chosen, weights, logits, bias, router);

    QD_AUTOFREE int32_t *experts = QD_NEW(int32_t, 4 * (int64_t)count);
    int32_t *rows = experts + count, *pairs = rows + count, *entries = pairs + count;
    qd_device_read(device, experts, chosen, (size_t)count * 4);
    *routing = (qd_routing){.weights = weights};
    for (int32_t pair = 0; pair < count; pair++)
        entries[pair] = routing->offsets[experts[pair] + 1]++;
    for (int32_t e = 0; e < matrix.rows; e++)
        routing->offsets[e + 1] += routing->offsets[e];
    for (int32_t pair = 0; pair < count; pair++) {
        int32_t entry = entries[pair] += routing->offsets[experts[pair]];
        rows[entry] = pair / top_k;
        pairs[entry] = pair;
    }
    routing->rows = qd_arena_copy(&device->scratch, rows, 3 * (size_t)count * 4);
    routing->pairs = routing->rows + count;
    routing->entries = routing->pairs + count;
}

qd_mat qd_entry_weights(qd_device *device, const qd_routing *routing, int64_t count) {
    return qd_gather(device, qd_mat_of((float *)routing->weights, QD_F32, count, 1), routing->pairs,
                     count);
}

void qd_add_rerouting(qd_device *device, qd_mat d_inputs, const qd_routing *routing, qd_mat matrix,
                      qd_mat inputs, qd_mat outputs, qd_mat d_outputs) {
    const double strength = 16;
    int64_t count = inputs.rows;
    /* Each entry's expert, and a rival. */
    QD_AUTOFREE int32_t *experts = QD_NEW(int32_t, 2 * count);
    QD_AUTOFREE float *signs = QD_NEW(float, 2 * count);
    for (int32_t e = 0; e < matrix.rows; e++)
        for (int64_t i = routing->offsets[e]; i < routing->offsets[e + 1]; i++) {
            experts[2 * i] = e;
            experts[2 * i + 1] = (int32_t)(qd_key(0, (uint64_t)i) % (uint64_t)matrix.rows);
            signs[2 * i] = i % 2 ? 1 : -1;
            signs[2 * i + 1] = -signs[2 * i];
        }
    qd_mark mark = qd_scratch_mark(device);
    qd_mat contrasts = qd_scratch(device, inputs.type, count, inputs.cols);
    device->ops->mix(contrasts, matrix, qd_arena_copy(&device->scratch, experts, (size_t)count * 8),
                     qd_arena_copy(&device->scratch, signs, (size_t)count * 8), 2, false);
    QD_AUTOFREE float *margins = qd_read_row_dots(device, contrasts, inputs);
    QD_AUTOFREE float *stakes = qd_read_row_dots(device, outputs, d_outputs);
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += (double)margins[i] * margins[i];
    for (int64_t i = 0; i < count; i++)
        stakes[i] *= squares > 0 ? (float)sqrt(strength * (double)count / squares) : 0;
    device->ops->mix(d_inputs, contrasts, NULL,
                     qd_arena_copy(&device->scratch, stakes, (size_t)count * 4), 1, true);
    qd_scratch_rewind(device, mark);
}
