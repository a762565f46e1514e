#include "server/scheduler.h"

#include <pthread.h>

#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/store/deliveries.h"
#include "server/attempt.h"
#include "server/transfer.h"

enum { TRANSFER_THREADS = 3, GONE = 410, COLLECTION_SECONDS = 3600 };

typedef struct {
    qd_scheduler *scheduler;
    const char *device; /* NULL for a thread that moves files */
    pthread_t thread;
} runner;

struct qd_scheduler {
    const qd_api_config *config;
    qd_store *store;
    const char *webhook_secret;
    runner *runners;
    size_t count;
};

/* The database may refuse writes for a while, as on a full disk. False once the daemon stops. */
static bool pause_after(qd_store *store, const qd_error *err) {
    if (qd_store_interrupted(store))
        return false;
    qd_log("The queue is held up: %s", err->message);
    return qd_store_sleep(store, 1);
}

static void run_job(const runner *self, const json_t *job) {
    qd_store *store = self->scheduler->store;
    const char *id = qd_json_string(job, "id");
    json_auto_t *detail = NULL;
    qd_job_event event = self->device ? qd_attempt_run(store, job, self->device, &detail)
                                      : qd_transfer_run(self->scheduler->config, job, &detail);
    if (event == QD_JOB_SUCCEED && self->device &&
        json_object_get(json_object_get(job, "urls"), "destination"))
        event = QD_JOB_COMPUTED;
    if (event == QD_JOB_FAIL)
        qd_log("%s", qd_json_string(detail, "detail"));
    qd_error err;
    /* A conflict means that the user cancelled first, and that stands. */
    while (!qd_jobs_move(store, id, event, detail, &err) && err.code != QD_CONFLICT)
        if (!pause_after(store, &err))
            return;
    while (!qd_jobs_release(store, id, &err))
        if (!pause_after(store, &err))
            return;
}

static void *run_jobs(void *argument) {
    const runner *self = argument;
    for (;;) {
        qd_error err;
        json_auto_t *job = qd_jobs_claim(self->scheduler->store, self->device, &err);
        if (!job && !pause_after(self->scheduler->store, &err))
            return NULL;
        if (!job)
            continue;
        qd_log_context("job", qd_json_string(job, "id"));
        run_job(self, job);
        qd_log_context(NULL, NULL);
    }
}

static bool until_interrupted(void *store, int64_t done, int64_t total) {
    (void)done, (void)total;
    return !qd_store_interrupted(store);
}

static bool deliver(const qd_scheduler *self, const json_t *delivery, qd_error *err) {
    qd_error fault;
    int status =
        qd_webhook_send(self->config->remote, qd_json_string(delivery, "url"), self->webhook_secret,
                        qd_json_string(delivery, "id"), qd_json_string(delivery, "body"),
                        (qd_transfer_watcher){until_interrupted, self->store}, &fault);
    bool delivered = status / 100 == 2;
    if (!delivered && qd_store_interrupted(self->store))
        return true; /* which is no attempt */
    qd_log_with(json_pack("{sO}", "job", json_object_get(delivery, "job")), "Webhook: %s",
                delivered ? "delivered" : fault.message);
    return qd_deliveries_report(self->store, delivery, delivered ? NULL : fault.message,
                                status == GONE, err);
}

static void *run_deliveries(void *argument) {
    const qd_scheduler *self = ((const runner *)argument)->scheduler;
    for (;;) {
        qd_error err;
        json_auto_t *delivery = qd_deliveries_next(self->store, &err);
        if (!(delivery && deliver(self, delivery, &err)) && !pause_after(self->store, &err))
            return NULL;
    }
}

static void *run_collection(void *argument) {
    qd_store *store = ((const runner *)argument)->scheduler->store;
    qd_error err;
    while (qd_store_sleep(store, COLLECTION_SECONDS))
        if (!qd_store_collect(store, &err))
            qd_log("Cannot collect what is abandoned: %s", err.message);
    return NULL;
}

qd_scheduler *qd_scheduler_start(const qd_api_config *config, const char *webhook_secret,
                                 qd_error *err) {
    size_t total = json_array_size(config->devices) + TRANSFER_THREADS + 2;
    qd_scheduler *scheduler = QD_NEW(qd_scheduler, 1);
    *scheduler = (qd_scheduler){config, config->store, webhook_secret, QD_NEW(runner, total)};
    for (; scheduler->count < total; scheduler->count++) {
        const json_t *device = json_array_get(config->devices, scheduler->count);
        runner *next = &scheduler->runners[scheduler->count];
        *next = (runner){scheduler, qd_json_string(device, "id")};
        size_t after = total - 1 - scheduler->count;
        if (pthread_create(&next->thread, NULL,
                           after > 1 ? run_jobs
                           : after   ? run_deliveries
                                     : run_collection,
                           next) != 0) {
            qd_error_set(err, QD_NO_MEMORY, "Cannot start the scheduler's threads.");
            qd_scheduler_stop(scheduler);
            return NULL;
        }
        if (device)
            qd_log("Jobs run on %s (%s)", next->device, qd_json_string(device, "name"));
    }
    return scheduler;
}

void qd_scheduler_stop(qd_scheduler *scheduler) {
    if (!scheduler)
        return;
    qd_store_interrupt(scheduler->store);
    for (size_t i = 0; i < scheduler->count; i++)
        pthread_join(scheduler->runners[i].thread, NULL);
    free(scheduler->runners);
    free(scheduler);
}
