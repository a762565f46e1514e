#include "core/store/jobs.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/store/database.h"
#include "core/store/deliveries.h"
#include "core/store/garbage.h"
#include "core/store/names.h"
#include "core/store/objects.h"
#include "core/store/reservations.h"
#include "core/store/reserve.h"
#include "core/store/verdicts.h"

#define FINISHED "finished_at = strftime('%s')"

static const struct {
    const char *participle, *from, *to;
    const char *changes; /* SQL; ?3 is the event's detail */
} transitions[] = {
    [QD_JOB_START] =
        {"started", "queued", "running",
         "held = 1, device = coalesce(json_extract(?3, '$.device'), device),"
         "  executor = coalesce(json_extract(?3, '$.executor'), executor),"
         "  progress = iif(json_extract(progress, '$.stage') = 'pending', NULL, progress),"
         "  started_at = coalesce(started_at, strftime('%s'))"},
    [QD_JOB_SUCCEED] = {"finished", "running", "succeeded", FINISHED ", result = ?3"},
    [QD_JOB_IMPORTED] = {"imported", "running", "queued", "device = NULL"},
    [QD_JOB_COMPUTED] = {"computed", "running", "queued", "lane = 'publish', result = ?3"},
    [QD_JOB_FAIL] = {"failed", "running", "failed",
                     FINISHED ", error = json_remove(?3, '$.result'),"
                              "  result = coalesce(json_extract(?3, '$.result'), result)"},
    [QD_JOB_CRASH] =
        {"restarted", "running", "queued",
         "crashes = json_extract(?3, '$.crashes'), work_at_crash = json_extract(?3, '$.work')"},
    [QD_JOB_SUSPEND] = {"suspended", "running", "queued", "device = NULL"},
    [QD_JOB_CANCEL] = {"cancelled", "queued or running", "cancelled", FINISHED},
    [QD_JOB_RETRY] = {"retried", "failed or cancelled", "queued",
                      "finished_at = NULL, error = NULL, delivery = NULL, crashes = 0,"
                      "  result = iif(lane = 'publish', result, NULL)"},
};

/* What show() takes. */
#define SELECT_SHOWN                                                                               \
    "SELECT id, state, revision, delivery AS webhook_delivery, plan, inputs, executor, device, "   \
    "created_at, "                                                                                 \
    "started_at, finished_at, progress,"                                                           \
    "  warnings, error, result, (SELECT name FROM objects WHERE space = 'model' AND"               \
    "  name = jobs.name AND json_extract(record, '$.job') = jobs.id) AS artifact FROM jobs "

/* Puts the request's fields, and anything else that was planned, beside a row's own. */
static json_t *show(json_t *row) {
    json_t *plan = json_object_get(row, "plan");
    json_t *job = json_pack("{sO* sO*}", "id", json_object_get(row, "id"), "state",
                            json_object_get(row, "state"));
    json_object_update_missing(job, json_object_get(plan, "request"));
    json_object_update_missing(job, row);
    json_object_update_missing(job, plan);
    json_object_del(job, "plan");
    json_object_del(job, "request");
    json_object_del(job, "costs");
    json_object_del(job, "lane");
    return job;
}

void qd_jobs_announce(qd_store *store) {
    store->changes++;
    pthread_cond_broadcast(&store->jobs_changed);
}

json_t *qd_jobs_row(qd_store *store, const char *select, const char *id, qd_error *err) {
    QD_AUTOFREE char *sql = qd_format("%s WHERE id = ?1", select);
    json_auto_t *rows = qd_db_query(store, err, sql, "[s]", id);
    if (rows && !json_array_size(rows))
        qd_error_set(err, QD_NOT_FOUND, "There is no job '%.200s'. GET /v1/jobs lists them.", id);
    return json_incref(json_array_get(rows, 0));
}

json_t *qd_jobs_status(qd_store *store, const char *id, qd_error *err) {
    return qd_jobs_row(store, "SELECT state, active, held, name, lane, urls, inputs FROM jobs", id,
                       err);
}

char *qd_jobs_path(const qd_store *store, const char *id, const char *relative) {
    return qd_format("%s/jobs/%s/%s", store->folder, id, relative);
}

json_t *qd_jobs_read(const qd_store *store, const char *id, const char *relative, qd_error *err) {
    QD_AUTOFREE char *file = qd_jobs_path(store, id, relative);
    if (qd_path_exists(file))
        return qd_json_load(file, JSON_ALLOW_NUL, err);
    qd_error_set(err, QD_NOT_FOUND, "Job %s has written no %s.", id, relative);
    return NULL;
}

/* Whether the job `id` may publish an artifact as `name`, which is NULL if it makes none. */
static bool check_artifact_name(qd_store *store, const char *name, const char *id, qd_error *err) {
    if (!name)
        return true;
    if (!qd_name_check(name, err) || !qd_name_check_for_hub(name, err))
        return false;
    json_auto_t *owner = qd_object_find(store, "model", name, err);
    if (!owner)
        return err->code == QD_NOT_FOUND && qd_check_name_unreserved(store, name, id, err);
    return qd_json_is(owner, "job", id) ||
           qd_fail(err, QD_CONFLICT,
                   "The %s '%s' already exists. Give the job another name, or delete that first.",
                   qd_json_string(owner, "kind"), name);
}

/* What an input is now: {kind, name, sha256}, with no hash for a job, and with how a corpus is
 * read. */
static json_t *identify(qd_store *store, const json_t *input, qd_error *err) {
    const char *kind = qd_json_string(input, "kind"), *name = qd_json_string(input, "name");
    bool is_job = strcmp(kind, "job") == 0;
    json_auto_t *found =
        is_job ? qd_jobs_status(store, name, err) : qd_object_find(store, kind, name, err);
    if (!found)
        return NULL;
    const json_t *corpus = qd_json_is(found, "kind", "corpus") ? found : NULL;
    return json_pack("{ss ss ss* ss* ss*}", "kind", is_job ? kind : qd_json_string(found, "kind"),
                     "name", name, "sha256", qd_json_string(found, "sha256"), "format",
                     qd_json_string(corpus, "format"), "field", qd_json_string(corpus, "field"));
}

static bool agree(const json_t *now, const json_t *then, const char *key) {
    const char *value = qd_json_string(then, key);
    return value ? qd_json_is(now, key, value) : !qd_json_string(now, key);
}

/* As far as `then` tells: jobs of schema 2 and before do not say how a corpus is read. */
static bool is_unchanged(const json_t *now, const json_t *then) {
    bool reading_known = qd_json_is(then, "kind", "corpus") && qd_json_string(then, "format");
    return now && (!qd_json_string(then, "sha256") || agree(now, then, "sha256")) &&
           (!reading_known || (agree(now, then, "format") && agree(now, then, "field")));
}

static json_t *identify_all(qd_store *store, json_t *inputs, qd_error *err) {
    json_auto_t *identities = json_object();
    const char *role;
    const json_t *input;
    json_object_foreach (inputs, role, input) {
        if (json_object_set_new(identities, role, identify(store, input, err)) != 0)
            return NULL;
        if (!is_unchanged(json_object_get(identities, role), input)) {
            qd_error_set(err, QD_CONFLICT, "The %s was replaced just now. Submit the job again.",
                         role);
            return NULL;
        }
    }
    return json_incref(identities);
}

static bool check_inputs_unchanged(qd_store *store, json_t *inputs, qd_error *err) {
    const char *role;
    const json_t *input;
    json_object_foreach (inputs, role, input) {
        json_auto_t *now = identify(store, input, err);
        if (!now && err->code != QD_NOT_FOUND)
            return false;
        if (!is_unchanged(now, input))
            return qd_fail(err, QD_CONFLICT,
                           "The %s '%s' has been deleted or replaced since this job was submitted. "
                           "Restore the same content, or submit a new job.",
                           qd_json_string(input, "kind"), qd_json_string(input, "name"));
    }
    return true;
}

bool qd_jobs_check_room(qd_store *store, qd_error *err) {
    json_auto_t *rows =
        qd_db_query(store, err, "SELECT count(*) AS active FROM jobs WHERE active = 1", "[]");
    return rows &&
           (qd_json_integer(json_array_get(rows, 0), "active") < QD_MAX_ACTIVE_JOBS ||
            qd_fail(err, QD_CONFLICT,
                    "The queue has reached its limit of %d jobs. Wait for some, or cancel them.",
                    QD_MAX_ACTIVE_JOBS));
}

/* Ids are the time in microseconds, in hex, and only ever rise. So they order the queue, and one
 * still marks a place in the list after its job is deleted. */
static char *next_id(qd_store *store, qd_error *err) {
    json_auto_t *rows =
        qd_db_query(store, err, "SELECT coalesce(max(id), '0') AS last FROM jobs", "[]");
    const json_t *row = json_array_get(rows, 0);
    if (!row)
        return NULL;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t id = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
    uint64_t last = strtoull(qd_json_string(row, "last"), NULL, 16);
    return qd_format("%013" PRIx64, id > last ? id : last + 1);
}

bool qd_jobs_recall(qd_store *store, qd_idempotency idempotency, json_t **job, qd_error *err) {
    json_auto_t *rows =
        qd_db_query(store, err, "SELECT id, request_hash FROM jobs WHERE idempotency_key = ?1",
                    "[s?]", idempotency.key);
    const json_t *row = json_array_get(rows, 0);
    *job = NULL;
    if (!row)
        return rows != NULL;
    if (!qd_json_is(row, "request_hash", idempotency.request_hash))
        return qd_fail(
            err, QD_INVALID,
            "This Idempotency-Key came with another request, which became job %s. Use a new key.",
            qd_json_string(row, "id"));
    *job = qd_jobs_find(store, qd_json_string(row, "id"), 0, err);
    return *job != NULL;
}

static void name_artifact(json_t *request, const char *id) {
    const char *checkpoint = qd_json_string(request, "checkpoint"),
               *scheme = qd_json_string(request, "scheme");
    QD_AUTOFREE char *stem = qd_name_stem(checkpoint ? checkpoint : "");
    QD_AUTOFREE char *name = qd_format("%s-%s-%s", stem, scheme ? scheme : "quantized", id);
    qd_name_squeeze(name);
    json_object_set_new(request, "name", json_string(name));
}

json_t *qd_jobs_submit(qd_store *store, json_t *plan, qd_idempotency idempotency, bool dry_run,
                       qd_error *err) {
    QD_LOCKED(store);
    json_auto_t *urls = json_incref(json_object_get(plan, "urls"));
    json_object_del(plan, "urls");
    QD_AUTOFREE char *id = qd_jobs_check_room(store, err) ? next_id(store, err) : NULL;
    json_auto_t *inputs = id ? identify_all(store, json_object_get(plan, "inputs"), err) : NULL;
    if (!inputs)
        return NULL;
    json_t *request = json_object_get(plan, "request");
    bool makes_artifact = qd_json_is(request, "type", "quantize");
    if (makes_artifact && !dry_run && !qd_json_string(request, "name"))
        name_artifact(request, id);
    if (qd_json_is(request, "type", "import") && qd_json_string(request, "name") &&
        !qd_object_check_name(store, qd_json_string(request, "kind"),
                              qd_json_string(request, "name"), err))
        return NULL;
    const char *name = makes_artifact ? qd_json_string(request, "name") : NULL;
    if (!check_artifact_name(store, name, id, err))
        return NULL;
    if (dry_run) {
        json_auto_t *row = json_pack("{sO sO}", "plan", plan, "inputs", inputs);
        return show(row);
    }
    bool ok =
        qd_reserve_fill(err) && qd_db_begin(store, err) &&
        qd_db_run(store, err,
                  "INSERT INTO jobs (id, name, inputs, plan, warnings, urls, idempotency_key, "
                  "request_hash,"
                  "  type, lane, priority, labels) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, "
                  "?10, ?11, ?12)",
                  "[ss?OOOOs?s?ssIO?]", id, name, inputs, plan, json_object_get(plan, "warnings"),
                  urls, idempotency.key, idempotency.request_hash, qd_json_string(request, "type"),
                  qd_json_string(plan, "lane"), qd_json_integer(request, "priority"),
                  json_object_get(request, "labels"));
    if (!qd_db_end(store, ok, err))
        return NULL;
    qd_log_with(json_pack("{ss}", "job", id), "queued");
    qd_jobs_announce(store);
    return qd_jobs_find(store, id, 0, err);
}

bool qd_jobs_replan(qd_store *store, const char *id, json_t *plan, qd_error *err) {
    QD_LOCKED(store);
    json_object_del(plan, "urls");
    json_auto_t *inputs = identify_all(store, json_object_get(plan, "inputs"), err);
    return inputs && qd_db_run(store, err,
                               "UPDATE jobs SET lane = 'device', plan = ?2, inputs = ?3, warnings "
                               "= ?4 WHERE id = ?1",
                               "[sOOO]", id, plan, inputs, json_object_get(plan, "warnings"));
}

static bool await_end(qd_store *store, const char *id, double seconds) {
    struct timespec deadline = qd_db_deadline(seconds);
    while (!store->interrupted) {
        json_auto_t *status = qd_jobs_status(store, id, &(qd_error){0});
        if (!qd_json_integer(status, "active"))
            break;
        if (!qd_db_await_change(store, &deadline))
            return false;
    }
    return true;
}

bool qd_jobs_await(qd_store *store, const char *id, double seconds) {
    QD_LOCKED(store);
    return await_end(store, id, seconds);
}

json_t *qd_jobs_find(qd_store *store, const char *id, double seconds, qd_error *err) {
    if (seconds > 0)
        qd_jobs_await(store, id, seconds);
    json_auto_t *row = qd_jobs_row(store, SELECT_SHOWN, id, err);
    return row ? show(row) : NULL;
}

/* Text that stored labels must hold to pass the filter, or NULL. Looking for it first is much
 * quicker than parsing each job's. */
static char *hint_of(const json_t *labels) {
    const char *key = json_object_iter_key(json_object_iter((json_t *)labels));
    if (!key)
        return NULL;
    const json_t *value = json_object_get(labels, key);
    QD_AUTOFREE char *text = json_dumps(value, JSON_ENCODE_ANY);
    return qd_format("\"%s\":%s", key, json_is_null(value) ? "" : text);
}

json_t *qd_jobs_list(qd_store *store, qd_job_filter filter, int limit, qd_error *err) {
    /* The inner query reads only an index, which has none of a job's bulk. */
    static const char sql[] =
        SELECT_SHOWN "WHERE id IN (SELECT id FROM jobs INDEXED BY jobs_by_id WHERE id < ?1 AND"
                     "  state = coalesce(?3, state) AND type = coalesce(?4, type) AND"
                     "  (?6 IS NULL OR instr(labels, ?6) AND " QD_HAS_LABELS(
                         "labels", "?5") ")"
                                         "  ORDER BY id DESC LIMIT ?2) ORDER BY id DESC";
    QD_AUTOFREE char *hint = hint_of(filter.labels);
    json_t *rows = qd_db_query(store, err, sql, "[sis?s?O?s?]", filter.after ? filter.after : "z",
                               limit, filter.state, filter.type, filter.labels, hint);
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_set_new(rows, i, show(json_array_get(rows, i)));
    return rows;
}

json_t *qd_jobs_evaluating(qd_store *store, const json_t *artifact, int limit, qd_error *err) {
    return qd_db_query(
        store, err,
        "SELECT id FROM jobs WHERE (state = 'succeeded' OR json_extract(error, '$.code') = "
        "'gate-missed') AND type != 'publish' AND (id = ?1 OR"
        "  json_extract(inputs, '$.artifact.sha256') = ?2) ORDER BY id DESC LIMIT ?3",
        "[ssi]", qd_json_string(artifact, "job"), qd_json_string(artifact, "sha256"), limit);
}

static bool delete_row(qd_store *store, const char *id, qd_error *err) {
    enum { RELEASE_SECONDS = 30 };
    QD_LOCKED(store);
    json_auto_t *before = qd_jobs_row(store, "SELECT finished_at FROM jobs", id, err);
    if (qd_json_integer(before, "finished_at"))
        await_end(store, id, RELEASE_SECONDS);
    json_auto_t *status = qd_jobs_status(store, id, err);
    if (qd_json_integer(status, "active"))
        return qd_fail(err, QD_CONFLICT, "Job %s has not ended. Cancel it first.", id);
    return status && qd_check_unneeded_by_jobs(store, "job", id, err) &&
           qd_db_run(store, err, "DELETE FROM jobs WHERE id = ?1", "[s]", id);
}

void qd_jobs_remove(const qd_store *store, const char *id, const char *relative) {
    QD_AUTOFREE char *path = qd_jobs_path(store, id, relative);
    qd_path_remove(path);
}

bool qd_jobs_delete(qd_store *store, const char *id, qd_error *err) {
    if (!delete_row(store, id, err))
        return false;
    qd_garbage_collect(store, "jobs");
    return true;
}

static bool announce_end(qd_store *store, const char *id, const json_t *urls, qd_error *err) {
    const char *url = qd_json_string(json_object_get(urls, "webhook"), "url");
    if (!url)
        return true;
    json_auto_t *job = qd_jobs_find(store, id, 0, err);
    return job && (!qd_json_integer(job, "finished_at") || qd_deliveries_add(store, job, url, err));
}

bool qd_jobs_move(qd_store *store, const char *id, qd_job_event event, const json_t *detail,
                  qd_error *err) {
    QD_LOCKED(store);
    json_auto_t *status = qd_jobs_status(store, id, err);
    if (!status)
        return false;
    const char *state = qd_json_string(status, "state");
    if (!strstr(transitions[event].from, state))
        return qd_fail(err, QD_CONFLICT, "The state of job %s is '%s'. Only a %s job can be %s.",
                       id, state, transitions[event].from, transitions[event].participle);
    if (event == QD_JOB_RETRY &&
        !(qd_jobs_check_room(store, err) &&
          check_inputs_unchanged(store, json_object_get(status, "inputs"), err) &&
          check_artifact_name(store, qd_json_string(status, "name"), id, err)))
        return false;

    QD_AUTOFREE char *sql =
        qd_format("UPDATE jobs SET revision = revision + 1, state = ?2, %s WHERE id = ?1",
                  transitions[event].changes);
    bool ok = qd_db_begin(store, err) &&
              qd_db_run(store, err, sql, "[ssO?]", id, transitions[event].to, detail) &&
              qd_verdicts_record(store, id, status,
                                 event == QD_JOB_FAIL ? json_object_get(detail, "result") : detail,
                                 err) &&
              announce_end(store, id, json_object_get(status, "urls"), err);
    if (!qd_db_end(store, ok, err))
        return false;
    qd_log_with(json_pack("{ss}", "job", id), "%s", transitions[event].participle);
    qd_jobs_announce(store);
    return true;
}
