#include "server/scheduler.h"

#include <pthread.h>
#include <sys/param.h>
#include <time.h>

#include "core/base/clock.h"
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/store/deliveries.h"
#include "core/store/lifecycle.h"
#include "server/attempt.h"
#include "server/crew.h"
#include "server/dispatch.h"
#include "server/transfer.h"

enum { GONE = 410, COLLECTION_SECONDS = 3600, IDLE_SECONDS = 3600 };
/* More transfers at once would only share the line. One that stands still is not counted. */
enum { MOVING_TRANSFERS = 3, STILL_SECONDS = 3 };

typedef struct {
    qd_scheduler *scheduler;
    json_t *inherited; /* a job to see through before any other, or NULL */
    bool spare;        /* it stops after that one */
    pthread_t thread;
} runner;

struct qd_scheduler {
    const qd_api_config *config;
    qd_store *store;
    const char *webhook_secret;
    qd_dispatcher devices, transfers;
    json_t *inherited; /* the jobs that the last daemon left on a cluster */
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

/* Records how a job's turn ended, and lets the job go. */
static void conclude(qd_store *store, const char *id, qd_job_event event, json_t *detail) {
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

static void run_job(const qd_scheduler *self, const json_t *job) {
    const char *id = qd_json_string(job, "id");
    json_auto_t *detail = NULL;
    qd_job_event event;
    qd_log_context("job", id);
    if (!qd_attempt_run(self->store, self->devices.executor, job, &event, &detail))
        return;
    if (event == QD_JOB_SUCCEED && json_object_get(json_object_get(job, "urls"), "destination"))
        event = QD_JOB_COMPUTED;
    conclude(self->store, id, event, detail);
}

static void *run_jobs(void *argument) {
    const runner *self = argument;
    if (self->inherited)
        run_job(self->scheduler, self->inherited);
    while (!self->spare) {
        qd_log_context(NULL, NULL);
        qd_error err;
        json_auto_t *job = qd_dispatch(&self->scheduler->devices, &err);
        if (job)
            run_job(self->scheduler, job);
        else if (!pause_after(self->scheduler->store, &err))
            break;
    }
    return NULL;
}

static void run_transfer(void *scheduler, qd_errand *errand) {
    const qd_scheduler *self = scheduler;
    const char *id = qd_json_string(errand->item, "id");
    json_auto_t *detail = NULL;
    qd_log_context("job", id);
    qd_job_event event = qd_transfer_run(self->config, errand->item, &errand->moved_at, &detail);
    conclude(self->store, id, event, detail);
    qd_log_context(NULL, NULL);
}

static int count_moving(const qd_crew *crew) {
    double since = qd_seconds_now() - STILL_SECONDS;
    int count = 0;
    for (size_t i = 0; i < QD_MAX_ERRANDS; i++)
        count += crew->errands[i].item && crew->errands[i].moved_at > since;
    return count;
}

static void *run_transfers(void *argument) {
    qd_scheduler *self = ((const runner *)argument)->scheduler;
    qd_crew crew = {.store = self->store, .run = run_transfer, .context = self};
    while (!qd_store_interrupted(self->store)) {
        uint64_t changes = qd_jobs_changes(self->store);
        qd_errand *place = qd_crew_free_place(&crew);
        if (!place || count_moving(&crew) >= MOVING_TRANSFERS) {
            qd_jobs_await_change(self->store, changes, 1);
            continue;
        }
        qd_error err;
        json_auto_t *job = qd_dispatch(&self->transfers, &err);
        if (job)
            qd_crew_start(&crew, place, job);
        else
            pause_after(self->store, &err);
    }
    qd_crew_finish(&crew);
    return NULL;
}

static bool until_interrupted(void *store, int64_t done, int64_t total) {
    (void)done, (void)total;
    return !qd_store_interrupted(store);
}

static void deliver(void *scheduler, qd_errand *errand) {
    const qd_scheduler *self = scheduler;
    const json_t *delivery = errand->item;
    qd_error fault, err;
    int status =
        qd_webhook_send(self->config->remote, qd_json_string(delivery, "url"), self->webhook_secret,
                        qd_json_string(delivery, "id"), qd_json_string(delivery, "body"),
                        (qd_transfer_watcher){until_interrupted, self->store}, &fault);
    bool delivered = status / 100 == 2;
    if (!delivered && qd_store_interrupted(self->store))
        return; /* which is no attempt */
    qd_log_with(json_pack("{sO}", "job", json_object_get(delivery, "job")), "Webhook: %s",
                delivered ? "delivered" : fault.message);
    while (!qd_deliveries_report(self->store, delivery, delivered ? NULL : fault.message,
                                 status == GONE, &err))
        if (!pause_after(self->store, &err))
            return;
}

static json_t *busy_receivers(const qd_crew *crew) {
    json_t *busy = json_array();
    for (size_t i = 0; i < QD_MAX_ERRANDS; i++)
        if (crew->errands[i].item)
            json_array_append_new(busy,
                                  json_string(qd_json_string(crew->errands[i].item, "receiver")));
    return busy;
}

/* Each receiver has one delivery at a time, so one that hangs takes up a single thread. */
static void *run_deliveries(void *argument) {
    qd_scheduler *self = ((const runner *)argument)->scheduler;
    qd_crew crew = {.store = self->store, .run = deliver, .context = self};
    while (!qd_store_interrupted(self->store)) {
        uint64_t changes = qd_jobs_changes(self->store);
        qd_errand *place = qd_crew_free_place(&crew);
        qd_error err;
        json_auto_t *busy = busy_receivers(&crew);
        json_auto_t *rows = qd_deliveries_next(self->store, busy, &err);
        json_t *next = place ? json_array_get(rows, 0) : NULL;
        json_int_t wait = next ? qd_json_integer(next, "due_at") - time(NULL) : IDLE_SECONDS;
        if (!rows)
            pause_after(self->store, &err);
        else if (wait > 0)
            qd_jobs_await_change(self->store, changes, (double)wait);
        else
            qd_crew_start(&crew, place, next);
    }
    qd_crew_finish(&crew);
    return NULL;
}

static void *run_collection(void *argument) {
    qd_store *store = ((const runner *)argument)->scheduler->store;
    qd_error err;
    while (qd_store_sleep(store, COLLECTION_SECONDS))
        if (!qd_store_collect(store, &err))
            qd_log("Cannot collect what is abandoned: %s", err.message);
    return NULL;
}

static bool start_thread(qd_scheduler *self, void *(*run)(void *), runner fields, qd_error *err) {
    runner *next = &self->runners[self->count];
    *next = fields;
    next->scheduler = self;
    if (pthread_create(&next->thread, NULL, run, next) != 0)
        return qd_fail(err, QD_NO_MEMORY, "Cannot start the scheduler's threads.");
    self->count++;
    return true;
}

/* Another executor would start a second worker beside the first. */
static bool check_inherited(const json_t *jobs, const qd_executor *executor, qd_error *err) {
    const json_t *job = json_array_get(jobs, 0);
    return !job || qd_json_is(job, "executor", executor->name) ||
           qd_fail(err, QD_CONFLICT,
                   "Job %s may still be running on %s. Start with that --executor, and let its "
                   "jobs end or cancel them.",
                   qd_json_string(job, "id"), qd_json_string(job, "executor"));
}

qd_scheduler *qd_scheduler_start(const qd_api_config *config, const qd_executor *executor,
                                 size_t slots, const char *webhook_secret, qd_error *err) {
    qd_store *store = config->store;
    qd_scheduler *self = QD_NEW(qd_scheduler, 1);
    *self = (qd_scheduler){config,
                           store,
                           webhook_secret,
                           {store, executor, config->devices, PTHREAD_MUTEX_INITIALIZER},
                           {store, .turn = PTHREAD_MUTEX_INITIALIZER},
                           qd_jobs_held(store, err)};
    size_t workers = MAX(slots, json_array_size(self->inherited));
    self->runners = QD_NEW(runner, workers + 3);
    bool ok = self->inherited && check_inherited(self->inherited, executor, err) &&
              start_thread(self, run_deliveries, (runner){0}, err) &&
              start_thread(self, run_collection, (runner){0}, err) &&
              start_thread(self, run_transfers, (runner){0}, err);
    for (size_t i = 0; ok && i < workers; i++)
        ok = start_thread(self, run_jobs,
                          (runner){self, json_array_get(self->inherited, i), i >= slots}, err);
    for (size_t i = 0; ok && i < json_array_size(config->devices); i++)
        qd_log("Jobs run on %s (%s)", qd_json_string(json_array_get(config->devices, i), "id"),
               qd_json_string(json_array_get(config->devices, i), "name"));
    if (!ok)
        qd_scheduler_stop(self);
    return ok ? self : NULL;
}

void qd_scheduler_stop(qd_scheduler *scheduler) {
    if (!scheduler)
        return;
    qd_store_interrupt(scheduler->store);
    for (size_t i = 0; i < scheduler->count; i++)
        pthread_join(scheduler->runners[i].thread, NULL);
    json_decref(scheduler->inherited);
    free(scheduler->runners);
    free(scheduler);
}
