#include "server/placement.h"

#include "core/base/json.h"
#include "core/device/budget.h"

static bool is_largest(const json_t *device, const json_t *all) {
    for (size_t i = 0; i < json_array_size(all); i++)
        if (qd_json_integer(json_array_get(all, i), "memory_bytes") >
            qd_json_integer(device, "memory_bytes"))
            return false;
    return true;
}

/* Where nobody uses the largest device, waiting would gain nothing. */
static bool has_room(const json_t *device, const json_t *job, const json_t *all) {
    json_int_t free_bytes = qd_json_integer(device, "free_bytes");
    json_int_t offered = qd_tensor_share(free_bytes, qd_json_integer(job, "workspace_bytes"));
    bool unused = free_bytes >= qd_json_integer(device, "memory_bytes") / 10 * 9;
    return !qd_json_string(device, "reason") &&
           (offered >= qd_json_integer(job, "least_bytes") || (unused && is_largest(device, all)));
}

json_t *qd_take_freest(json_t *devices) {
    size_t best = 0;
    for (size_t i = 1; i < json_array_size(devices); i++)
        if (qd_json_integer(json_array_get(devices, i), "free_bytes") >
            qd_json_integer(json_array_get(devices, best), "free_bytes"))
            best = i;
    json_t *device = json_incref(json_array_get(devices, best));
    json_array_remove(devices, best);
    return device;
}

json_t *qd_place(const json_t *queue, const json_t *idle, const json_t *all) {
    size_t i;
    json_t *job;
    json_array_foreach (queue, i, job) {
        size_t wanted = QD_MIN((size_t)qd_json_integer(job, "devices"), json_array_size(all));
        if (wanted > json_array_size(idle))
            return NULL;
        json_auto_t *left = json_deep_copy(idle);
        json_auto_t *ids = json_array();
        while (json_array_size(left) && json_array_size(ids) < wanted) {
            json_auto_t *device = qd_take_freest(left);
            if (has_room(device, job, all))
                json_array_append(ids, json_object_get(device, "id"));
        }
        if (json_array_size(ids))
            return json_pack("{sO sO}", "id", json_object_get(job, "id"), "devices", ids);
        json_object_set_new(job, "lacks_memory", json_true());
    }
    return NULL;
}
