#include "core/device/discovery.h"

#include <string.h>

#include "core/base/file.h"
#include "core/device/device.h"
#include "core/device/host_gpu.h"
#include "kernels/module.h"

/* Where it has none, *why says what is missing. */
static bool list_devices(json_t *devices, const char *kind, qd_error *why) {
    const char *cause = NULL;
    const qd_ops *ops = qd_backend_load(kind, &cause);
    if (!ops)
        return strcmp(kind, "cpu") == 0
                   ? qd_fail(why, QD_DEVICE, "%s", cause)
                   : qd_fail(
                         why, QD_DEVICE,
                         "its back end cannot be loaded (%s), which takes a build made with nvcc, "
                         "and the CUDA Toolkit's libraries",
                         qd_path_name(cause));
    int count = ops->count(&cause);
    for (int index = 0; index < count; index++) {
        char name[128];
        json_int_t bytes = ops->describe(index, name, sizeof name);
        json_t *id =
            strcmp(kind, "cpu") == 0 ? json_string(kind) : json_sprintf("%s:%d", kind, index);
        json_array_append_new(devices,
                              json_pack("{s:o, s:s, s:I, s:s*}", "id", id, "name", name,
                                        "memory_bytes", bytes, "reason", ops->why_unfit(index)));
    }
    return count || qd_fail(why, QD_DEVICE, "%s", cause);
}

json_t *qd_devices_discover(void) {
    json_t *devices = json_array();
    qd_error why;
    const char *hint;
    if (!list_devices(devices, "cpu", &why))
        json_array_append_new(devices, json_pack("{s:s, s:s, s:n, s:s}", "id", "cpu", "name", "CPU",
                                                 "memory_bytes", "reason", why.message));
    if (!list_devices(devices, "cuda", &why) && qd_host_has_gpu(&hint))
        json_array_append_new(devices, json_pack("{s:s, s:s, s:n, s:s++}", "id", "cuda", "name",
                                                 "NVIDIA GPU", "memory_bytes", "reason",
                                                 hint ? hint : "", hint ? "; " : "", why.message));
    return devices;
}

json_t *qd_device_free_memory(const char *id, void (*fault)(bool, const char *), qd_error *err) {
    qd_device *device = qd_device_open(id, false, fault, err);
    json_t *memory =
        device ? json_pack("{s:I}", "free_bytes", (json_int_t)device->ops->free_bytes()) : NULL;
    qd_device_close(device);
    return memory;
}
