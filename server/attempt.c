#include "server/attempt.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/device/device_list.h"
#include "server/folder.h"
#include "server/follower.h"
#include "server/process/child.h"

enum { MAX_CRASHES = 3, LOG_TAIL_BYTES = 480, LEAST_ROOM = 1 << 20 };

typedef struct {
    qd_store *store;
    const json_t *job;
    const char *id;
    const qd_executor *executor;
    qd_work work;
    qd_sighting seen;
    bool inherited; /* from the last daemon, and not yet seen alive by this one */
    qd_error last_fault;
    qd_follower follower;
} attempt;

static char *path_of(const attempt *self, const char *relative) {
    return qd_jobs_path(self->store, self->id, relative);
}

static bool has(const attempt *self, const char *relative) {
    QD_AUTOFREE char *path = path_of(self, relative);
    return qd_path_exists(path);
}

/* What workers have left for their successors. Its files are a measure of a job's progress. */
typedef struct {
    const char *folder;
    json_int_t files, bytes;
} finished_work;

static bool count_file(void *context, const char *relative, qd_error *err) {
    (void)err;
    finished_work *work = context;
    QD_AUTOFREE char *path = qd_format("%s/%s", work->folder, relative);
    struct stat status;
    if (!strstr(relative, ".partial-") && stat(path, &status) == 0) {
        work->files++;
        work->bytes += status.st_size;
    }
    return true;
}

static finished_work measure_work(const attempt *self) {
    static const char *const parts[] = {"work", "artifact"};
    finished_work work = {0};
    for (size_t i = 0; i < QD_COUNT(parts); i++) {
        QD_AUTOFREE char *folder = path_of(self, parts[i]);
        work.folder = folder;
        if (qd_path_exists(folder))
            qd_folder_walk(folder, count_file, &work, &(qd_error){0});
    }
    return work;
}

static bool check_room(const attempt *self, json_int_t needed, qd_error *err) {
    int64_t room = qd_store_free_bytes(self->store);
    return room >= needed + LEAST_ROOM ||
           qd_fail(
               err, QD_NO_SPACE,
               "The job needs %lld MiB more, and the disk has %lld MiB free. Free some space, and "
               "retry the job.",
               (needed + LEAST_ROOM) >> 20, (long long)(room >> 20));
}

static json_int_t disk_still_needed(const attempt *self) {
    const json_t *estimate = json_object_get(json_object_get(self->job, "plan"), "estimate");
    json_int_t needed = qd_json_integer(estimate, "disk_bytes") - measure_work(self).bytes;
    return needed > 0 ? needed : 0;
}

static bool lay_out_folder(const attempt *self, qd_error *err) {
    QD_AUTOFREE char *folder = path_of(self, "");
    QD_AUTOFREE char *result = path_of(self, "result.json");
    qd_path_remove(result); /* an earlier attempt's */
    return qd_job_folder_lay_out(self->store, folder, json_object_get(self->job, "plan"), err);
}

static void note_fault(attempt *self, const qd_error *fault) {
    if (fault->code == QD_CONFLICT || strcmp(fault->message, self->last_fault.message) == 0)
        return;
    self->last_fault = *fault;
    qd_log("Waiting for %s: %s", self->executor->name, fault->message);
    if (self->seen.state != QD_RUNNING)
        qd_jobs_report_wait(self->store, self->id, fault->message);
}

/* Waits until the executor has no worker for the job. False if the daemon stops first, or, with
 * `unless_cancelled`, the job. */
static bool clear_worker(attempt *self, bool unless_cancelled) {
    qd_error fault;
    double pause = 0.1;
    while (!self->executor->cancel(self->executor, &self->work, &fault)) {
        note_fault(self, &fault);
        if (!qd_store_sleep(self->store, pause) ||
            (unless_cancelled && !qd_jobs_should_run(self->store, self->id)))
            return false;
        pause = fmin(pause * 1.5, 5);
    }
    return true;
}

static void look(attempt *self) {
    qd_sighting seen;
    qd_error fault;
    if (!self->executor->poll(self->executor, &self->work, &seen, &fault)) {
        note_fault(self, &fault);
        return;
    }
    if (seen.state == QD_PENDING &&
        (self->last_fault.code || strcmp(seen.why.message, self->seen.why.message) != 0))
        qd_jobs_report_wait(self->store, self->id, seen.why.message);
    self->inherited &= seen.state == QD_ABSENT || seen.state == QD_ENDED;
    self->last_fault = (qd_error){0};
    self->seen = seen;
}

/* An engine is asked less often as time goes by, unless the worker is about to end. */
static double seconds_between_looks(const attempt *self, double elapsed) {
    if (!self->executor->remote)
        return 0;
    return has(self, "result.json") ? 0.25 : fmin(0.25 + elapsed / 20, 30);
}

/* A cluster limits its workers' time itself. Here the limit is on silence, since a job that is
 * slower than its estimate is no reason to lose a block. */
static bool is_stuck(attempt *self, double silent_seconds) {
    if (self->executor->remote || silent_seconds <= (double)self->work.seconds)
        return false;
    self->seen.state = QD_ENDED;
    qd_error_set(&self->seen.why, QD_OK, "was stopped after %lld seconds with no progress",
                 (long long)self->work.seconds);
    qd_log("The worker %s", self->seen.why.message);
    return true;
}

/* Follows the worker until it has ended or should. False if the attempt has failed. */
static bool watch(attempt *self, qd_error *err) {
    const double read_every = 0.1, began = qd_seconds_now();
    self->seen = (qd_sighting){QD_PENDING};
    for (double looked = -INFINITY, read = began, heard = began;;
         usleep(self->executor->remote ? 100000 : 10000)) {
        double now = qd_seconds_now();
        if (now - looked >= seconds_between_looks(self, now - began)) {
            look(self);
            looked = now;
        }
        if (self->seen.state == QD_ABSENT || self->seen.state == QD_ENDED)
            return true;
        if (now - read < read_every)
            continue;
        read = now;
        off_t events_before = self->follower.events_read;
        if (!qd_follower_read(&self->follower, err))
            return false;
        heard = self->follower.events_read > events_before ? qd_seconds_now() : heard;
        if (!qd_jobs_should_run(self->store, self->id) || is_stuck(self, now - heard))
            return true;
    }
}

static void describe_crash(const attempt *self, qd_error *err) {
    QD_AUTOFREE char *path = path_of(self, "worker.log");
    const char *end = self->seen.state == QD_ENDED ? self->seen.why.message : "vanished";
    qd_mapping log;
    qd_mapping_open(&log, path, err); /* on failure it reads as empty */
    size_t size = log.size < LOG_TAIL_BYTES ? log.size : LOG_TAIL_BYTES;
    qd_error_set(err, QD_INTERNAL,
                 "The worker crashed %d times with no progress, and last %s. A retry goes on from "
                 "its finished work. Its log %s%.*s",
                 MAX_CRASHES, end, size ? "ends:\n" : "is empty.", (int)size,
                 (const char *)log.bytes + log.size - size);
    qd_mapping_close(&log);
}

/* CRASH's detail, or NULL where that was the last try. Progress starts the count anew. */
static json_t *count_crash(const attempt *self, qd_error *err) {
    json_int_t work = measure_work(self).files;
    json_int_t crashes = work > qd_json_integer(self->job, "work_at_crash")
                             ? 1
                             : qd_json_integer(self->job, "crashes") + 1;
    if (crashes < MAX_CRASHES)
        return json_pack("{sI sI}", "crashes", crashes, "work", work);
    describe_crash(self, err);
    return NULL;
}

static qd_job_event fail(json_t **detail, const qd_error *err) {
    *detail = qd_child_error_json(err);
    return QD_JOB_FAIL;
}

/* What follows, once the worker has gone. */
static qd_job_event conclude(attempt *self, json_t **detail) {
    qd_error err;
    if (!qd_follower_read(&self->follower, &err))
        return fail(detail, &err);
    QD_AUTOFREE char *path = path_of(self, "result.json");
    json_auto_t *outcome = qd_json_load(path, JSON_ALLOW_NUL, &err);
    json_t *error = json_object_get(outcome, "error");
    if (outcome && !error && !qd_follower_publish(&self->follower, &err))
        return fail(detail, &err);
    if (outcome) {
        json_t *result = json_object_get(outcome, "result");
        json_object_set(error, "result", result); /* what was found before the failure */
        *detail = json_incref(error ? error : result);
        return error ? QD_JOB_FAIL : QD_JOB_SUCCEED;
    }
    if (self->inherited || !qd_jobs_should_run(self->store, self->id))
        return QD_JOB_SUSPEND;
    /* On a full disk, a worker cannot even write why it stopped. */
    *detail = check_room(self, 0, &err) ? count_crash(self, &err) : NULL;
    return *detail ? QD_JOB_CRASH : fail(detail, &err);
}

static bool run(attempt *self, qd_job_event *event, json_t **detail) {
    const qd_executor *executor = self->executor;
    qd_error err;
    *event = QD_JOB_SUSPEND;
    if (!self->inherited &&
        !(clear_worker(self, true) && qd_jobs_should_run(self->store, self->id)))
        return true;
    bool ok = (self->inherited ||
               (check_room(self, disk_still_needed(self), &err) && lay_out_folder(self, &err) &&
                executor->submit(executor, &self->work, &err))) &&
              watch(self, &err);
    if ((executor->remote && qd_store_interrupted(self->store)) || !clear_worker(self, false))
        return false;
    *event = ok ? conclude(self, detail) : fail(detail, &err);
    return true;
}

bool qd_attempt_run(qd_store *store, const qd_executor *executor, const json_t *job,
                    qd_job_event *event, json_t **detail) {
    const char *id = qd_json_string(job, "id"), *device = qd_json_string(job, "device");
    const json_t *estimate = json_object_get(json_object_get(job, "plan"), "estimate");
    QD_AUTOFREE char *folder = qd_jobs_path(store, id, "");
    /* Two daemons may share a cluster. */
    QD_AUTOFREE char *name = qd_format("quantd-%s-%.8s", id, qd_hash(folder, strlen(folder)).hex);
    json_auto_t *ids = qd_device_list_split(device);
    int64_t processes = (int64_t)json_array_size(ids);
    /* A worker that runs out of time goes on in the next, but one that lacks memory never does. */
    qd_work work = {name,
                    folder,
                    device,
                    strncmp(device, "cuda", 4) == 0 ? processes : 0,
                    processes * (qd_json_integer(estimate, "host_bytes") * 3 / 2 + (512 << 20)),
                    (int64_t)(2 * qd_json_real(estimate, "seconds")) + 600};
    attempt self = {store, job, id, executor, work, .follower = {store, job, id}};
    /* Inputs are laid out before a worker starts, and removed once it has gone. */
    self.inherited = executor->remote && has(&self, "inputs");
    return run(&self, event, detail);
}
