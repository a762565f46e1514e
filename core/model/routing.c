#include "core/model/routing.h"

#include "core/base/memory.h"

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
