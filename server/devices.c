#include "server/devices.h"

#include <sched.h>
#include <string.h>
#include <sys/param.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/device_list.h"
#include "server/child.h"

static bool is_share_of_cpu(const char *id) {
    return strncmp(id, "cpu:", 4) == 0 && id[4] && !id[4 + strspn(id + 4, "0123456789")];
}

static bool take(json_t *chosen, const json_t *present, const char *id, qd_error *err) {
    json_auto_t *device =
        json_deep_copy(qd_json_find(present, "id", is_share_of_cpu(id) ? "cpu" : id));
    if (!device)
        return qd_fail(err, QD_DEVICE,
                       "This machine has no usable device '%s'. `quantd devices` lists those it "
                       "has; name one of them with --device, or use auto.",
                       id);
    json_object_set_new(device, "id", json_string(id));
    if (!qd_json_find(chosen, "id", id))
        json_array_append(chosen, device);
    return true;
}

/* Workers that each took every core would spend their time waiting for one another's threads. */
static void share_cores(size_t workers) {
    cpu_set_t cores = {0};
    sched_getaffinity(0, sizeof cores, &cores);
    QD_AUTOFREE char *threads = qd_format("%d", MAX(CPU_COUNT(&cores) / (int)workers, 1));
    setenv("OMP_NUM_THREADS", threads, false);
}

static bool choose(json_t *chosen, const json_t *present, const char *wanted, qd_error *err) {
    bool automatic = strcmp(wanted, "auto") == 0;
    if (automatic || strcmp(wanted, "cuda") == 0) {
        size_t i;
        json_t *device;
        json_array_foreach (present, i, device)
            if (!qd_json_is(device, "id", "cpu"))
                json_array_append(chosen, device);
        return json_array_size(chosen) || take(chosen, present, automatic ? "cpu" : wanted, err);
    }
    json_auto_t *ids = qd_device_list_split(wanted);
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (!take(chosen, present, json_string_value(json_array_get(ids, i)), err))
            return false;
    if (strncmp(wanted, "cpu:", 4) == 0)
        share_cores(json_array_size(chosen));
    return true;
}

json_t *qd_devices_choose(const qd_executor *executor, const char *wanted, qd_error *err) {
    if (executor->remote) {
        const char *kind = strcmp(wanted, "auto") == 0 ? "cuda" : wanted;
        if (strcmp(kind, "cuda") == 0 || strcmp(kind, "cpu") == 0)
            return json_pack("[{ss ss sn}]", "id", kind, "name", executor->name, "memory_bytes");
        qd_error_set(err, QD_MALFORMED,
                     "A cluster picks the devices, so --device must be cuda or cpu.");
        return NULL;
    }
    json_auto_t *present = qd_child_ask((const char *[]){"quantd", "devices", NULL}, err);
    json_auto_t *chosen = json_array();
    return present && choose(chosen, present, wanted, err) ? json_incref(chosen) : NULL;
}

/* The CPU's workers share their memory, so it decides nothing. A GPU that cannot be asked counts as
 * free, and its worker then reports the fault. */
json_t *qd_device_with_free_bytes(const json_t *device) {
    const char *id = qd_json_string(device, "id");
    json_t *copy = json_deep_copy(device);
    json_object_set(copy, "free_bytes", json_object_get(copy, "memory_bytes"));
    if (strncmp(id, "cuda", 4) == 0)
        json_object_update_new(
            copy,
            qd_child_ask((const char *[]){"quantd", "free", "--device", id, NULL}, &(qd_error){0}));
    return copy;
}
