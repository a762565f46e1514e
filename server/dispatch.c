#include "server/dispatch.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/device/device_list.h"
#include "core/store/jobs.h"
#include "server/devices.h"
#include "server/placement.h"

enum { MEMORY_WAIT_SECONDS = 10, IDLE_SECONDS = 3600 };

static json_t *idle_devices(const qd_dispatcher *self, qd_error *err) {
    json_auto_t *held = qd_jobs_held(self->store, err);
    json_t *idle = held ? json_array() : NULL;
    for (size_t i = 0; idle && i < json_array_size(self->devices); i++) {
        const json_t *device = json_array_get(self->devices, i);
        bool busy = false;
        for (size_t j = 0; j < json_array_size(held); j++)
            busy |= qd_device_list_has(qd_json_string(json_array_get(held, j), "device"),
                                       qd_json_string(device, "id"));
        if (!busy)
            json_array_append_new(idle, qd_device_probe(device));
    }
    return idle;
}

/* Gives each job its "workspace_bytes", and the "reason" that it shows for waiting. */
static void add_details(qd_store *store, const json_t *queue) {
    size_t i;
    json_t *job;
    json_array_foreach (queue, i, job) {
        json_auto_t *whole = qd_jobs_find(store, qd_json_string(job, "id"), 0, &(qd_error){0});
        json_object_set(job, "workspace_bytes",
                        json_object_get(json_object_get(whole, "estimate"), "workspace_bytes"));
        json_object_set(job, "reason",
                        json_object_get(json_object_get(whole, "progress"), "reason"));
    }
}

static void show_lack_of_memory(qd_store *store, const json_t *queue, const json_t *idle) {
    QD_AUTOFREE char *causes = NULL;
    size_t i;
    const json_t *device, *job;
    json_array_foreach (idle, i, device) {
        if (!qd_json_string(device, "reason"))
            continue;
        QD_AUTOFREE char *cause =
            qd_format("%s (%s)", qd_json_string(device, "id"), qd_json_string(device, "reason"));
        qd_list_add(&causes, cause);
    }
    json_array_foreach (queue, i, job) {
        json_int_t bytes =
            qd_json_integer(job, "least_bytes") + qd_json_integer(job, "workspace_bytes");
        QD_AUTOFREE char *reason =
            qd_format("No idle GPU has room for the job's %lld MiB%s%s", bytes >> 20,
                      causes ? ". These cannot be used: " : "", causes ? causes : "");
        if (qd_json_flag(job, "lacks_memory") && !qd_json_is(job, "reason", reason))
            qd_jobs_report_wait(store, qd_json_string(job, "id"), reason);
    }
}

/* As qd_place. A cluster does its own placing, and numbers a worker's devices from 0. */
static json_t *place(const qd_dispatcher *self, const json_t *queue, qd_error *err) {
    const json_t *first = json_array_get(queue, 0);
    if (self->executor && !self->executor->remote) {
        json_auto_t *idle = idle_devices(self, err);
        add_details(self->store, queue);
        json_t *placing = idle ? qd_place(queue, idle, self->devices) : NULL;
        show_lack_of_memory(self->store, queue, idle);
        return placing;
    }
    json_t *ids = json_array();
    for (int i = 0; self->executor && i < qd_json_integer(first, "devices"); i++)
        json_array_append_new(
            ids, json_sprintf("%s:%d", qd_json_string(json_array_get(self->devices, 0), "id"), i));
    return json_pack("{sO so}", "id", json_object_get(first, "id"), "devices", ids);
}

/* Leaves the error's code at QD_OK where there is nothing to do yet. */
static json_t *try_claim(const qd_dispatcher *self, const json_t *queue, qd_error *err) {
    json_auto_t *placing = json_array_size(queue) ? place(self, queue, err) : NULL;
    if (!placing)
        return NULL;
    QD_AUTOFREE char *device = qd_device_list_join(json_object_get(placing, "devices"));
    json_t *job = qd_jobs_claim(self->store, qd_json_string(placing, "id"),
                                self->executor ? self->executor->name : NULL, device, err);
    if (job || err->code == QD_CONFLICT || err->code == QD_NOT_FOUND) /* cancelled meanwhile */
        err->code = QD_OK;
    return job;
}

json_t *qd_dispatch(qd_dispatcher *self, qd_error *err) {
    json_t *job = NULL;
    *err = (qd_error){0};
    pthread_mutex_lock(&self->turn);
    while (!job && !err->code && !qd_store_interrupted(self->store)) {
        uint64_t changes = qd_jobs_changes(self->store);
        json_auto_t *queue = qd_jobs_waiting(self->store, self->executor != NULL, err);
        job = try_claim(self, queue, err);
        if (!job && !err->code)
            qd_jobs_await_change(self->store, changes,
                                 json_array_size(queue) ? MEMORY_WAIT_SECONDS : IDLE_SECONDS);
    }
    pthread_mutex_unlock(&self->turn);
    return job;
}
