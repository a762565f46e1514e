#include "core/model/routing.h"

#include "core/base/memory.h"

void qd_route(qd_routing *routing, qd_device *device, const qd_arch *arch, const qd_layer *layer,
              qd_mat normed) {
    int32_t top_k = arch->experts.router.top_k, count = (int32_t)normed.rows * top_k;
    qd_mat logits = qd_scratch(device, QD_F32, normed.rows, arch->experts.count);
    int32_t *chosen = qd_scratch(device, QD_I32, 1, count).data;
    float *shares = qd_scratch(device, QD_F32, 1, count).data;
    device->ops->matmul(logits, normed, layer->router, QD_TRANSPOSE_B);
    device->ops->route(chosen, shares, logits, layer->router_bias, arch->experts.router);

    QD_AUTOFREE int32_t *experts = QD_NEW(int32_t, 4 * (int64_t)count);
    int32_t *rows = experts + count, *visits = rows + count, *entries = visits + count;
    qd_device_read(device, experts, chosen, (size_t)count * 4);
    *routing = (qd_routing){.shares = shares};
    for (int32_t visit = 0; visit < count; visit++)
        entries[visit] = routing->offsets[experts[visit] + 1]++;
    for (int32_t e = 0; e < arch->experts.count; e++)
        routing->offsets[e + 1] += routing->offsets[e];
    for (int32_t visit = 0; visit < count; visit++) {
        int32_t entry = entries[visit] += routing->offsets[experts[visit]];
        rows[entry] = visit / top_k;
        visits[entry] = visit;
    }
    routing->rows = qd_arena_copy(&device->scratch, rows, 3 * (size_t)count * 4);
    routing->visits = routing->rows + count;
    routing->entries = routing->visits + count;
}
