#include "server/client/job.h"

#include <string.h>

#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/client/interrupt.h"

enum { MOST_SPENT_JOBS = 1000 };

typedef struct {
    qd_connection *connection;
    const qd_order *order;
    const char *follower;
} run;

static char *path_of(const json_t *job, const char *rest) {
    QD_AUTOFREE char *id = qd_url_escape(qd_json_string(job, "id"));
    return qd_format("/v1/jobs/%s%s", id, rest);
}

bool qd_client_job_is_unfinished(const json_t *job) {
    return qd_json_is(job, "state", "queued") || qd_json_is(job, "state", "running");
}

bool qd_client_job_is_complete(const json_t *job) {
    return qd_json_is(job, "state", "succeeded") ||
           qd_json_is(json_object_get(job, "error"), "code", qd_code_name(QD_GATE_MISSED));
}

bool qd_client_job_check(const json_t *job, qd_error *err) {
    if (qd_client_job_is_complete(job))
        return true;
    const json_t *error = json_object_get(job, "error");
    const char *detail = qd_json_string(error, "detail");
    return detail ? qd_fail(err, qd_problem_code(error), "The job failed: %s", detail)
                  : qd_fail(err, QD_REMOTE,
                            "The job was cancelled on the server. Run the same command to go on.");
}

/* It also tells the server that this client follows the job. */
static json_t *poll_job(const run *self, const json_t *job, double seconds, qd_error *err) {
    QD_AUTOFREE char *query = qd_format("?wait=%g&follower=%s", seconds, self->follower);
    return qd_connection_get(self->connection, "job", qd_json_string(job, "id"), query, err);
}

/* Readies the job of an earlier run. It is `spent` if it cannot go on, or its result is no use. */
static json_t *revive(const run *self, const json_t *found, bool *spent, qd_error *err) {
    json_auto_t *job = poll_job(self, found, 0, err);
    if (!job || qd_client_job_is_unfinished(job))
        return json_incref(job);
    bool complete = qd_client_job_is_complete(job), made = qd_json_string(job, "artifact");
    *spent = self->order->afresh ? complete || made
                                 : complete && !made && qd_json_is(job, "type", "quantize");
    if (complete || *spent)
        return *spent ? NULL : json_incref(job);
    QD_AUTOFREE char *path = path_of(job, "/retry");
    qd_exchange retry = {.method = "POST", .path = path};
    json_t *retried = qd_connection_ask(self->connection, &retry, err);
    if (retry.status != 409)
        return retried;
    /* Another client may just have retried it. */
    json_auto_t *now = poll_job(self, job, 0, err);
    *spent = now && !qd_client_job_is_unfinished(now);
    return *spent ? NULL : json_incref(now);
}

static json_t *submit(const run *self, qd_error *err) {
    QD_AUTOFREE char *body = json_dumps(self->order->request, JSON_SORT_KEYS);
    json_auto_t *identity = json_pack("[O O*]", self->order->request, self->order->context);
    QD_AUTOFREE char *text = json_dumps(identity, JSON_SORT_KEYS);
    qd_digest digest = qd_hash(text, strlen(text));
    bool spent = true;
    json_t *job = NULL;
    for (int turn = 0; spent && turn < MOST_SPENT_JOBS; turn++) {
        QD_AUTOFREE char *key = qd_format("Idempotency-Key: quantize-%s-%d", digest.hex, turn);
        qd_exchange post = {.method = "POST",
                            .path = "/v1/jobs",
                            .headers = {key, "Content-Type: application/json"},
                            .body = body,
                            .size = strlen(body)};
        json_auto_t *found = qd_connection_ask(self->connection, &post, err);
        if (!found || !*qd_connection_header(self->connection, "Idempotent-Replayed"))
            return json_incref(found);
        spent = false;
        job = revive(self, found, &spent, err);
    }
    if (job)
        qd_screen_line(stderr, "Going on with the job of an earlier run.");
    else if (spent)
        qd_error_set(err, QD_REMOTE, "The server has %d spent jobs of this command. Delete them.",
                     MOST_SPENT_JOBS);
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
    if (reason && qd_client_job_is_unfinished(job) && !json_object_get(warned, reason))
        qd_screen_line(stderr, "Waiting: %s", reason);
    json_object_set_new(warned, reason, json_true());
    if (qd_json_is(job, "state", "queued"))
        qd_screen_progress("queued", 0, 0, 0);
    else if (qd_client_job_is_unfinished(job))
        qd_screen_progress(stage ? stage : "start", qd_json_integer(progress, "done"),
                           qd_json_integer(progress, "total"),
                           qd_json_real(progress, "seconds_left"));
}

static void leave(const run *self, const json_t *job) {
    QD_AUTOFREE char *query = qd_format("/cancel?follower=%s", self->follower);
    QD_AUTOFREE char *path = path_of(job, query);
    qd_exchange cancel = {.method = "POST", .path = path, .parting = true};
    qd_error why;
    if (qd_connection_tell(self->connection, &cancel, &why))
        return;
    qd_screen_line(stderr, cancel.status == 409
                               ? "The job was not cancelled: it has another client, or has ended."
                               : "The job could not be cancelled, and may still be running.");
}

json_t *qd_client_job_follow(qd_connection *connection, qd_workspace *workspace,
                             const json_t *found, qd_error *err) {
    run self = {.connection = connection, .follower = qd_workspace_id(workspace, err)};
    if (!self.follower)
        return NULL;
    QD_AUTOFREE char *id = qd_url_escape(qd_json_string(found, "id"));
    qd_screen_line(stderr, "Job %s", id);
    json_auto_t *warned = json_object();
    json_t *job = poll_job(&self, found, 0, err);
    for (show(job, warned); qd_client_job_is_unfinished(job); show(job, warned)) {
        json_decref(job);
        job = poll_job(&self, found, 0.5, err);
    }
    if (!job && qd_interrupted())
        leave(&self, found);
    return job;
}

json_t *qd_client_job_run(qd_connection *connection, qd_workspace *workspace, qd_order order,
                          qd_error *err) {
    run self = {
        .connection = connection, .order = &order, .follower = qd_workspace_id(workspace, err)};
    json_auto_t *job = self.follower ? submit(&self, err) : NULL;
    return job ? qd_client_job_follow(connection, workspace, job, err) : NULL;
}

json_t *qd_client_job_plan(qd_connection *connection, const json_t *request, qd_error *err) {
    QD_AUTOFREE char *body = json_dumps(request, 0);
    qd_exchange post = {.method = "POST",
                        .path = "/v1/jobs?dry_run=true",
                        .headers = {"Content-Type: application/json"},
                        .body = body,
                        .size = strlen(body)};
    return qd_connection_ask(connection, &post, err);
}

bool qd_client_jobs_cancel(qd_connection *connection, qd_error *err) {
    json_auto_t *jobs = qd_connection_ask(connection, &(qd_exchange){"GET", "/v1/jobs"}, err);
    const json_t *job;
    size_t i;
    json_array_foreach (json_object_get(jobs, "data"), i, job) {
        QD_AUTOFREE char *path = path_of(job, "/cancel");
        if (qd_client_job_is_unfinished(job)) /* a refusal means that it has just ended */
            qd_connection_tell(connection, &(qd_exchange){"POST", path}, &(qd_error){0});
    }
    return jobs != NULL;
}
