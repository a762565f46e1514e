#include "server/client/job.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/client/interrupt.h"

enum { MOST_SPENT_JOBS = 1000 };

char *qd_client_job_path(const json_t *job, const char *rest) {
    QD_AUTOFREE char *id = qd_url_escape(qd_json_string(job, "id"));
    return qd_format("/v1/jobs/%s%s", id, rest);
}

bool qd_client_job_missed_gate(const json_t *job) {
    return qd_json_is(json_object_get(job, "error"), "code", qd_code_name(QD_GATE_MISSED));
}

static bool is_unfinished(const json_t *job) {
    return qd_json_is(job, "state", "queued") || qd_json_is(job, "state", "running");
}

static bool has_result(const json_t *job) {
    return qd_json_is(job, "state", "succeeded") || qd_client_job_missed_gate(job);
}

/* What a URL leads to can change, so such a job is found again only through this work folder. */
static const char *key_salt(qd_workspace *workspace, const char *body, qd_error *err) {
    if (!strstr(body, "://"))
        return "";
    QD_AUTOFREE char *run =
        qd_format("%lld-%ld-%d", (long long)time(NULL), (long)clock(), (int)getpid());
    if (!qd_json_string(workspace->notes, "run") && !qd_workspace_note(workspace, "run", run, err))
        return NULL;
    return qd_json_string(workspace->notes, "run");
}

/* Readies a job of an earlier run. It is `spent` if it cannot go on, or its artifact is gone. */
static json_t *revive(qd_connection *connection, json_t *job, bool *spent, qd_error *err) {
    if (is_unfinished(job))
        return json_incref(job);
    if (!has_result(job)) {
        QD_AUTOFREE char *path = qd_client_job_path(job, "/retry");
        qd_exchange retry = {"POST", path};
        json_t *retried = qd_connection_ask(connection, &retry, err);
        *spent = retry.status == 409;
        return retried;
    }
    if (!qd_json_is(job, "type", "quantize"))
        return json_incref(job);
    QD_AUTOFREE char *name = qd_url_escape(qd_json_string(job, "name"));
    QD_AUTOFREE char *path = qd_format("/v1/artifacts/%s", name);
    qd_exchange show = {"GET", path};
    json_auto_t *artifact = qd_connection_ask(connection, &show, err);
    *spent = show.status == 404 || (artifact && !json_equal(json_object_get(artifact, "job"),
                                                            json_object_get(job, "id")));
    return artifact && !*spent ? json_incref(job) : NULL;
}

static json_t *submit(qd_connection *connection, qd_workspace *workspace, const json_t *request,
                      qd_error *err) {
    QD_AUTOFREE char *body = json_dumps(request, JSON_SORT_KEYS);
    const char *salt = key_salt(workspace, body, err);
    qd_digest digest = qd_hash(body, strlen(body));
    bool spent = salt != NULL;
    json_t *job = NULL;
    for (int turn = 0; spent && turn < MOST_SPENT_JOBS; turn++) {
        QD_AUTOFREE char *key =
            qd_format("Idempotency-Key: quantize-%s-%s-%d", digest.hex, salt, turn);
        qd_exchange post = {
            "POST", "/v1/jobs", {key, "Content-Type: application/json"}, body, strlen(body)};
        json_auto_t *found = qd_connection_ask(connection, &post, err);
        if (!found || !*qd_connection_header(connection, "Idempotent-Replayed"))
            return json_incref(found);
        spent = false;
        job = revive(connection, found, &spent, err);
    }
    if (job)
        qd_screen_line(stderr, "Going on with the job of an earlier run.");
    return job;
}

static void show(const json_t *job, json_t *warned) {
    const json_t *warning, *progress = json_object_get(job, "progress");
    size_t i;
    json_array_foreach (json_object_get(job, "warnings"), i, warning) {
        const char *text = json_string_value(warning);
        if (text && !json_object_get(warned, text))
            qd_screen_line(stderr, "Warning: %s", text);
        json_object_set_new(warned, text, json_true());
    }
    const char *stage = qd_json_string(progress, "stage");
    const char *reason = qd_json_string(progress, "reason");
    if (reason && is_unfinished(job) && !json_object_get(warned, reason))
        qd_screen_line(stderr, "Waiting: %s", reason);
    json_object_set_new(warned, reason, json_true());
    if (qd_json_is(job, "state", "queued"))
        qd_screen_progress("queued", 0, 0, 0);
    else if (is_unfinished(job))
        qd_screen_progress(stage ? stage : "start", qd_json_integer(progress, "done"),
                           qd_json_integer(progress, "total"),
                           qd_json_real(progress, "seconds_left"));
}

/* Steals `job`. */
static json_t *follow(qd_connection *connection, json_t *job, qd_error *err) {
    QD_AUTOFREE char *wait = qd_client_job_path(job, "?wait=0.5");
    QD_AUTOFREE char *cancel = qd_client_job_path(job, "/cancel");
    json_auto_t *warned = json_object();
    for (show(job, warned); is_unfinished(job); show(job, warned)) {
        json_decref(job);
        job = qd_connection_ask(connection, &(qd_exchange){"GET", wait}, err);
    }
    if (!job && qd_interrupted() &&
        !qd_connection_tell(connection, &(qd_exchange){"POST", cancel, .parting = true},
                            &(qd_error){0}))
        qd_screen_line(stderr, "The job could not be cancelled, and may still be running.");
    return job;
}

json_t *qd_client_job_run(qd_connection *connection, qd_workspace *workspace, const json_t *request,
                          qd_error *err) {
    json_t *submitted = submit(connection, workspace, request, err);
    if (!submitted)
        return NULL;
    QD_AUTOFREE char *id = qd_url_escape(qd_json_string(submitted, "id"));
    qd_screen_line(stderr, "Job %s", id);
    json_auto_t *job = follow(connection, submitted, err);
    if (!job || has_result(job))
        return json_incref(job);
    const char *detail = qd_json_string(json_object_get(job, "error"), "detail");
    if (detail)
        qd_error_set(err, QD_REMOTE, "The job failed: %s", detail);
    else
        qd_error_set(err, QD_REMOTE,
                     "The job was cancelled on the server. Run the same command to go on.");
    return NULL;
}

bool qd_client_jobs_cancel(qd_connection *connection, qd_error *err) {
    json_auto_t *jobs = qd_connection_ask(connection, &(qd_exchange){"GET", "/v1/jobs"}, err);
    const json_t *job;
    size_t i;
    json_array_foreach (json_object_get(jobs, "data"), i, job) {
        QD_AUTOFREE char *path = qd_client_job_path(job, "/cancel");
        if (is_unfinished(job)) /* a refusal means that it has just ended */
            qd_connection_tell(connection, &(qd_exchange){"POST", path}, &(qd_error){0});
    }
    return jobs != NULL;
}
