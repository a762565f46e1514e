#include "server/devices.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/param.h>

#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/device/device_list.h"
#include "core/device/discovery.h"
#include "server/placement.h"
#include "server/process/child.h"

enum { PROBE_SECONDS = 180 }; /* a driver can take a minute to wake a host's GPUs */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *unavailable; /* by id; set once the daemon has chosen its devices */

static bool is_gpu(const json_t *device) {
    return strncmp(qd_json_string(device, "id"), "cuda", 4) == 0;
}

static bool means_any_gpu(const char *wanted) {
    return strcmp(wanted, "auto") == 0 || strcmp(wanted, "cuda") == 0;
}

static bool refuse(const json_t *device, qd_error *err) {
    return qd_fail(err, QD_DEVICE,
                   "%s (%s) cannot be used: %s. `quantd devices` lists every device.%s",
                   qd_json_string(device, "id"), qd_json_string(device, "name"),
                   qd_json_string(device, "reason"),
                   is_gpu(device) ? " To work on the CPU, where a large model can take days, ask "
                                    "for it with --device cpu."
                                  : "");
}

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
    if (qd_json_string(device, "reason"))
        return refuse(device, err);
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

/* A host whose GPUs are all unfit is refused, so that nobody gets the CPU by accident. */
static bool take_gpus(json_t *chosen, const json_t *present, qd_error *err) {
    const json_t *unfit = NULL;
    size_t i;
    json_t *device;
    json_array_foreach (present, i, device) {
        if (qd_json_string(device, "reason"))
            unfit = unfit ? unfit : device;
        else if (is_gpu(device))
            json_array_append(chosen, device);
    }
    return json_array_size(chosen) || !unfit || refuse(unfit, err);
}

static bool choose(json_t *chosen, const json_t *present, const char *wanted, qd_error *err) {
    if (means_any_gpu(wanted))
        return take_gpus(chosen, present, err) &&
               (json_array_size(chosen) ||
                take(chosen, present, strcmp(wanted, "auto") == 0 ? "cpu" : wanted, err));
    json_auto_t *ids = qd_device_list_split(wanted);
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (!take(chosen, present, json_string_value(json_array_get(ids, i)), err))
            return false;
    if (strncmp(wanted, "cpu:", 4) == 0)
        share_cores(json_array_size(chosen));
    return true;
}

/* Naming the CPU keeps that command from opening any GPU, which may be another user's. */
static json_t *list_present(qd_error *err) {
    return qd_child_ask((const char *[]){"quantd", "devices", "--device", "cpu", NULL},
                        PROBE_SECONDS, err);
}

/* Keeps the daemon's list up to date, and logs each change to it. */
static void record(const json_t *device) {
    const char *id = qd_json_string(device, "id"), *name = qd_json_string(device, "name");
    const char *reason = qd_json_string(device, "reason");
    pthread_mutex_lock(&lock);
    if (unavailable && reason && !json_equal(device, json_object_get(unavailable, id))) {
        json_object_set_new(unavailable, id, json_deep_copy(device));
        qd_log("%s (%s) cannot be used: %s", id, name, reason);
    } else if (!reason && json_object_del(unavailable, id) == 0) {
        qd_log("%s (%s) can be used again", id, name);
    }
    pthread_mutex_unlock(&lock);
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
    json_auto_t *present = list_present(err);
    json_auto_t *chosen = json_array();
    if (!present || !choose(chosen, present, wanted, err))
        return NULL;
    unavailable = json_object();
    for (size_t i = 0; i < json_array_size(present); i++)
        record(json_array_get(present, i));
    for (size_t i = 0; i < json_array_size(chosen); i++)
        json_decref(qd_device_probe(json_array_get(chosen, i)));
    return json_incref(chosen);
}

/* The CPU's workers share their memory, so it decides nothing. */
json_t *qd_device_probe(const json_t *device) {
    const char *arguments[] = {"quantd", "free", "--device", qd_json_string(device, "id"), NULL};
    json_t *copy = json_deep_copy(device);
    qd_error err;
    if (!is_gpu(device))
        json_object_set(copy, "free_bytes", json_object_get(copy, "memory_bytes"));
    else if (json_object_update_new(copy, qd_child_ask(arguments, PROBE_SECONDS, &err)) != 0)
        json_object_set_new(copy, "reason", json_string(err.message));
    record(copy);
    return copy;
}

json_t *qd_devices_unavailable(void) {
    json_t *devices = json_array(), *device;
    const char *id;
    pthread_mutex_lock(&lock);
    json_object_foreach (unavailable, id, device)
        json_array_append_new(devices, json_deep_copy(device));
    pthread_mutex_unlock(&lock);
    return devices;
}

json_t *qd_devices_report(const char *wanted) {
    json_t *devices = qd_devices_discover(), *device;
    size_t i;
    json_array_foreach (devices, i, device)
        if (is_gpu(device) && !qd_json_string(device, "reason") &&
            (means_any_gpu(wanted) || qd_device_list_has(wanted, qd_json_string(device, "id"))))
            json_array_set_new(devices, i, qd_device_probe(device));
    return devices;
}

char *qd_device_resolve(const char *wanted, qd_error *err) {
    if (!means_any_gpu(wanted))
        return qd_format("%s", wanted);
    json_auto_t *present = list_present(err);
    json_auto_t *gpus = json_array();
    if (!present || !take_gpus(gpus, present, err))
        return NULL;
    if (!json_array_size(gpus)) /* opening "cuda" then says what is missing */
        return qd_format("%s", strcmp(wanted, "auto") == 0 ? "cpu" : wanted);
    for (size_t i = 0; i < json_array_size(gpus); i++)
        json_array_set_new(gpus, i, qd_device_probe(json_array_get(gpus, i)));
    json_auto_t *freest = qd_take_freest(gpus);
    if (!qd_json_string(freest, "reason"))
        return qd_format("%s", qd_json_string(freest, "id"));
    refuse(freest, err);
    return NULL;
}
