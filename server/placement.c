#include "server/placement.h"

#include "core/base/json.h"
#include "core/model/budget.h"

/* On a device that nobody uses, waiting would gain nothing. */
static bool has_room(const json_t *device, json_int_t bytes) {
    json_int_t free_bytes = qd_json_integer(device, "free_bytes");
    return qd_tensor_share(free_bytes) >= bytes ||
           free_bytes >= qd_json_integer(device, "memory_bytes") / 10 * 9;
}

/* Takes it out of `devices`. */
static json_t *take_freest(json_t *devices) {
    size_t best = 0;
    for (size_t i = 1; i < json_array_size(devices); i++)
        if (qd_json_integer(json_array_get(devices, i), "free_bytes") >
            qd_json_integer(json_array_get(devices, best), "free_bytes"))
            best = i;
    json_t *device = json_incref(json_array_get(devices, best));
    json_array_remove(devices, best);
    return device;
}

json_t *qd_place(const json_t *queue, const json_t *idle, size_t device_count) {
    size_t i;
    json_t *job;
    json_array_foreach (queue, i, job) {
        size_t wanted = QD_MIN((size_t)qd_json_integer(job, "devices"), device_count);
        if (wanted > json_array_size(idle))
            return NULL;
        json_auto_t *left = json_deep_copy(idle);
        json_auto_t *ids = json_array();
        while (json_array_size(left) && json_array_size(ids) < wanted) {
            json_auto_t *device = take_freest(left);
            if (has_room(device, qd_json_integer(job, "least_bytes")))
                json_array_append(ids, json_object_get(device, "id"));
        }
        if (json_array_size(ids))
            return json_pack("{sO sO}", "id", json_object_get(job, "id"), "devices", ids);
        json_object_set_new(job, "lacks_memory", json_true());
    }
    return NULL;
}
