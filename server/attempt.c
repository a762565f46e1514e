#include "server/attempt.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/store/objects.h"
#include "server/child.h"
#include "server/folder.h"

enum { MAX_CRASHES = 3, POLL_MILLISECONDS = 100, LOG_TAIL_BYTES = 560, LEAST_ROOM = 1 << 20 };

typedef struct {
    qd_store *store;
    const json_t *job;
    const char *id;
    off_t events_read; /* bytes of events.jsonl */
    bool published;
} attempt;

static char *path_of(const attempt *self, const char *relative) {
    return qd_jobs_path(self->store, self->id, relative);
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

static pid_t start_worker(const attempt *self, const char *device, qd_error *err) {
    QD_AUTOFREE char *folder = path_of(self, "");
    QD_AUTOFREE char *path = path_of(self, "worker.log");
    int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0) {
        qd_error_set_errno(err, "Cannot open the worker's log");
        return -1;
    }
    const char *arguments[] = {"quantd", "run", folder, "--device", device, NULL};
    pid_t worker = qd_child_start(arguments, log, log, err);
    close(log);
    return worker;
}

/* Does nothing for a job that makes no artifact, or whose artifact is already there. */
static bool publish_artifact(attempt *self, qd_error *err) {
    const char *name = qd_json_string(self->job, "name");
    if (!name || self->published)
        return true;
    QD_AUTOFREE char *path = path_of(self, "artifact.json");
    QD_AUTOFREE char *folder = path_of(self, "artifact");
    json_auto_t *manifest = qd_json_load(path, 0, err);
    if (manifest) {
        json_object_set_new(manifest, "job", json_string(self->id));
        const json_t *request = json_object_get(json_object_get(self->job, "plan"), "request");
        json_object_set(manifest, "labels", json_object_get(request, "labels"));
        json_auto_t *record =
            qd_object_describe("artifact", name, json_object_get(manifest, "files"), manifest);
        json_auto_t *stored = qd_object_publish(self->store, record, folder, &(bool){0}, err);
        self->published = stored != NULL;
    }
    return self->published || qd_fail_within(err, "Cannot publish the artifact");
}

static void add_warning(json_t *warnings, json_t *message) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (json_equal(json_array_get(warnings, i), message))
            return;
    json_array_append(warnings, message);
}

/* Acts on the whole lines added to events.jsonl. One that a kill cut short is passed over. */
static bool read_events(attempt *self, qd_error *err) {
    QD_AUTOFREE char *path = path_of(self, "events.jsonl");
    FILE *events = fopen(path, "re");
    if (!events)
        return true;
    json_t *warnings = json_object_get(self->job, "warnings");
    json_auto_t *progress = NULL;
    bool has_artifact = false;
    off_t start = self->events_read;
    fseeko(events, start, SEEK_SET);
    QD_AUTOFREE char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, events)) > 0 && line[size - 1] == '\n';) {
        self->events_read += size;
        json_auto_t *event = json_loads(line, 0, NULL);
        has_artifact |= qd_json_is(event, "type", "artifact");
        if (qd_json_is(event, "type", "warning"))
            add_warning(warnings, json_object_get(event, "message"));
        if (qd_json_is(event, "type", "progress")) {
            json_object_del(event, "type");
            json_decref(progress);
            progress = json_incref(event);
        }
    }
    fclose(events);

    if (has_artifact && !publish_artifact(self, err))
        return false;
    if (self->events_read > start &&
        !qd_jobs_report(self->store, self->id, progress, warnings, err))
        qd_log("Cannot record its progress: %s", err->message);
    return true;
}

/* Follows the worker to its end, or ends it. False if the attempt has failed. */
static bool watch(attempt *self, pid_t worker, int *status, qd_error *err) {
    while (!qd_child_wait(worker, POLL_MILLISECONDS, status)) {
        bool ok = read_events(self, err);
        if (ok && qd_jobs_should_run(self->store, self->id))
            continue;
        qd_child_kill(worker);
        if (!ok)
            return false;
        break;
    }
    return read_events(self, err);
}

static void describe_crash(const attempt *self, int status, qd_error *err) {
    QD_AUTOFREE char *path = path_of(self, "worker.log");
    QD_AUTOFREE char *end = qd_child_describe_end(status);
    qd_mapping log;
    qd_mapping_open(&log, path, err); /* on failure it reads as empty */
    size_t size = log.size < LOG_TAIL_BYTES ? log.size : LOG_TAIL_BYTES;
    qd_error_set(err, QD_INTERNAL,
                 "The worker crashed %d times with no progress, and last %s. A retry goes on from "
                 "its finished "
                 "work. Its log %s%.*s",
                 MAX_CRASHES, end, size ? "ends:\n" : "is empty.", (int)size,
                 (const char *)log.bytes + log.size - size);
    qd_mapping_close(&log);
}

/* CRASH's detail, or NULL where that was the last try. Progress starts the count anew. */
static json_t *count_crash(const attempt *self, int status, qd_error *err) {
    json_int_t work = measure_work(self).files;
    json_int_t crashes = work > qd_json_integer(self->job, "work_at_crash")
                             ? 1
                             : qd_json_integer(self->job, "crashes") + 1;
    if (crashes < MAX_CRASHES)
        return json_pack("{sI sI}", "crashes", crashes, "work", work);
    describe_crash(self, status, err);
    return NULL;
}

qd_job_event qd_attempt_run(qd_store *store, const json_t *job, const char *device,
                            json_t **detail) {
    attempt self = {store, job, qd_json_string(job, "id")};
    qd_error err;
    int status = 0;
    pid_t worker = check_room(&self, disk_still_needed(&self), &err) && lay_out_folder(&self, &err)
                       ? start_worker(&self, device, &err)
                       : -1;
    if (worker > 0 && watch(&self, worker, &status, &err)) {
        QD_AUTOFREE char *path = path_of(&self, "result.json");
        json_auto_t *outcome = qd_json_load(path, JSON_ALLOW_NUL, &err);
        json_t *error = json_object_get(outcome, "error");
        if (outcome && (error || publish_artifact(&self, &err))) {
            *detail = json_incref(error ? error : json_object_get(outcome, "result"));
            return error ? QD_JOB_FAIL : QD_JOB_SUCCEED;
        }
        if (!outcome) {
            if (!qd_jobs_should_run(store, self.id))
                return QD_JOB_SUSPEND;
            /* On a full disk, a worker cannot even write why it stopped. */
            if (check_room(&self, 0, &err) && (*detail = count_crash(&self, status, &err)))
                return QD_JOB_CRASH;
        }
    }
    *detail = qd_child_error_json(&err);
    return QD_JOB_FAIL;
}
