#include "server/scheduler.h"

#include <pthread.h>
#include <unistd.h>

#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/store/jobs.h"
#include "server/attempt.h"

typedef struct {
    qd_store *store;
    const char *device;
    pthread_t thread;
} lane;

struct qd_scheduler {
    qd_store *store;
    lane *lanes;
    size_t count;
};

/* The database may refuse writes for a while, as on a full disk. False once the daemon stops. */
static bool pause_after(qd_store *store, const qd_error *err) {
    if (qd_store_interrupted(store))
        return false;
    qd_log("The queue is held up: %s", err->message);
    sleep(2);
    return true;
}

static void run_job(const lane *self, const json_t *job) {
    const char *id = qd_json_string(job, "id");
    json_auto_t *detail = NULL;
    qd_job_event event = qd_attempt_run(self->store, job, self->device, &detail);
    if (event == QD_JOB_FAIL)
        qd_log("job %s: %s", id, qd_json_string(detail, "detail"));
    qd_error err;
    /* A conflict means that the user cancelled first, and that stands. */
    while (!qd_jobs_move(self->store, id, event, detail, &err) && err.code != QD_CONFLICT)
        if (!pause_after(self->store, &err))
            return;
    while (!qd_jobs_release(self->store, id, &err))
        if (!pause_after(self->store, &err))
            return;
}

static void *run_lane(void *argument) {
    const lane *self = argument;
    for (;;) {
        qd_error err;
        json_auto_t *job = qd_jobs_claim(self->store, self->device, &err);
        if (job)
            run_job(self, job);
        else if (!pause_after(self->store, &err))
            return NULL;
    }
}

qd_scheduler *qd_scheduler_start(qd_store *store, const json_t *devices, qd_error *err) {
    qd_scheduler *scheduler = QD_NEW(qd_scheduler, 1);
    *scheduler = (qd_scheduler){store, QD_NEW(lane, json_array_size(devices)), 0};
    for (; scheduler->count < json_array_size(devices); scheduler->count++) {
        const json_t *device = json_array_get(devices, scheduler->count);
        lane *next = &scheduler->lanes[scheduler->count];
        *next = (lane){store, qd_json_string(device, "id")};
        if (pthread_create(&next->thread, NULL, run_lane, next) != 0) {
            qd_error_set(err, QD_NO_MEMORY, "Cannot start a thread for %s.", next->device);
            qd_scheduler_stop(scheduler);
            return NULL;
        }
        qd_log("Jobs run on %s (%s)", next->device, qd_json_string(device, "name"));
    }
    return scheduler;
}

void qd_scheduler_stop(qd_scheduler *scheduler) {
    if (!scheduler)
        return;
    qd_store_interrupt(scheduler->store);
    for (size_t i = 0; i < scheduler->count; i++)
        pthread_join(scheduler->lanes[i].thread, NULL);
    free(scheduler->lanes);
    free(scheduler);
}
