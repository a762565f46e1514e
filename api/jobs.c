/* Submitting, following and steering jobs, and reading their diagnostics. */
#include "core/store/jobs.h"

#include <math.h>
#include <string.h>

#include "api/followers.h"
#include "api/planning.h"
#include "api/routes.h"
#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/option_table.h"
#include "core/store/names.h"

enum { CANCEL_SECONDS = 30, LONGEST_KEY = 255, LOG_BYTES = 64 << 10 };

/* The draft standard quotes a key, and most clients do not. The caller frees it. */
static char *idempotency_key(const char *header) {
    size_t length = strlen(header);
    bool quoted = length >= 2 && header[0] == '"' && header[length - 1] == '"';
    return qd_format("%.*s", (int)length - 2 * quoted, header + quoted);
}

static json_t *submit(qd_request *request, qd_idempotency idempotency, bool dry_run,
                      qd_error *err) {
    /* Before planning, which may take seconds. */
    if (!qd_jobs_check_room(request->store, err))
        return NULL;
    json_auto_t *plan = qd_plan_request(request->config, request->body, err);
    return plan ? qd_jobs_submit(request->store, plan, idempotency, dry_run, err) : NULL;
}

static json_t *submit_once(qd_request *request, const char *header, bool *replayed, qd_error *err) {
    QD_AUTOFREE char *key = idempotency_key(header);
    if (!*key || strlen(key) > LONGEST_KEY || !qd_is_utf8(key)) {
        qd_error_set(err, QD_MALFORMED, "An Idempotency-Key must be 1 to %d bytes of text.",
                     LONGEST_KEY);
        return NULL;
    }
    QD_AUTOFREE char *text = json_dumps(request->body, JSON_SORT_KEYS);
    qd_digest hash = qd_hash(text, strlen(text));
    qd_idempotency idempotency = {key, hash.hex};
    json_t *job;
    if (!qd_jobs_recall(request->store, idempotency, &job, err))
        return NULL;
    json_t *made = job ? NULL : submit(request, idempotency, false, err);
    /* Of two requests at once, the store refuses the later. */
    if (!job && !made)
        qd_jobs_recall(request->store, idempotency, &job, err);
    *replayed = job != NULL;
    return job ? job : made;
}

bool qd_post_job(qd_request *request, qd_error *err) {
    bool dry_run;
    if (!qd_request_flag(request, "dry_run", &dry_run, err))
        return false;
    const char *key = dry_run ? NULL : qd_request_header(request, "Idempotency-Key");
    bool replayed = false;
    json_auto_t *job = key ? submit_once(request, key, &replayed, err)
                           : submit(request, (qd_idempotency){0}, dry_run, err);
    if (!qd_reply_json(request, dry_run ? MHD_HTTP_OK : MHD_HTTP_ACCEPTED, json_incref(job)))
        return false;
    if (!dry_run)
        qd_reply_header(request, "Location", "/v1/jobs/%s", qd_json_string(job, "id"));
    if (replayed)
        qd_reply_header(request, "Idempotent-Replayed", "true");
    return true;
}

static bool check_filter(qd_job_filter filter, qd_error *err) {
    static const char *const states[] = {"queued", "running", "succeeded", "failed", "cancelled"};
    if (filter.type && !qd_option_takes(qd_option_named("type"), filter.type))
        return qd_fail(err, QD_INVALID,
                       "'type' must be a job's type, such as quantize, not '%.100s'.", filter.type);
    for (size_t i = 0; filter.state && i < QD_COUNT(states); i++)
        if (strcmp(filter.state, states[i]) == 0)
            return true;
    return !filter.state ||
           qd_fail(err, QD_INVALID,
                   "'state' must be queued, running, succeeded, failed or cancelled, not '%.100s'.",
                   filter.state);
}

bool qd_list_jobs(qd_request *request, qd_error *err) {
    int fetch;
    json_auto_t *labels = NULL;
    if (!qd_request_page_size(request, &fetch, err) || !qd_request_labels(request, &labels, err))
        return false;
    qd_job_filter filter = {qd_json_string(request->query, "after"),
                            qd_json_string(request->query, "state"),
                            qd_json_string(request->query, "type"), labels};
    return check_filter(filter, err) &&
           qd_reply_page(request, fetch, qd_jobs_list(request->store, filter, fetch, err));
}

static bool reply_job(qd_request *request, unsigned status, double wait, qd_error *err) {
    return qd_reply_json(request, status, qd_jobs_find(request->store, request->name, wait, err));
}

/* A second at a time, or a client that has given up would keep its connection for the whole wait.
 */
bool qd_get_job(qd_request *request, qd_error *err) {
    double wait = 0;
    if (!qd_request_number(request, "wait", 0, QD_MAX_WAIT_SECONDS, &wait, err))
        return false;
    const char *follower = qd_json_string(request->query, "follower");
    if (follower && !qd_name_check(follower, err))
        return qd_fail_within(err, "follower");
    if (follower && !request->reads_only)
        qd_followers_add(request->name, follower, wait);
    double end = qd_seconds_now() + wait;
    while (wait > 0 && !qd_jobs_await(request->store, request->name, fmin(wait, 1)) &&
           !qd_request_abandoned(request))
        wait = end - qd_seconds_now();
    return reply_job(request, MHD_HTTP_OK, 0, err);
}

bool qd_delete_job(qd_request *request, qd_error *err) {
    return qd_jobs_delete(request->store, request->name, err) && qd_reply_empty(request);
}

/* Answers once the worker is gone. Cancelling twice is no error. */
bool qd_cancel_job(qd_request *request, qd_error *err) {
    const char *follower = qd_json_string(request->query, "follower");
    if (!(follower ? qd_followers_cancel(request->store, request->name, follower, err)
                   : qd_jobs_move(request->store, request->name, QD_JOB_CANCEL, NULL, err))) {
        json_auto_t *job = qd_jobs_find(request->store, request->name, 0, &(qd_error){0});
        if (!qd_json_is(job, "state", "cancelled"))
            return false;
    }
    return reply_job(request, MHD_HTTP_OK, CANCEL_SECONDS, err);
}

bool qd_retry_job(qd_request *request, qd_error *err) {
    return qd_jobs_move(request->store, request->name, QD_JOB_RETRY, NULL, err) &&
           reply_job(request, MHD_HTTP_ACCEPTED, 0, err);
}

bool qd_get_job_log(qd_request *request, qd_error *err) {
    json_auto_t *job = qd_jobs_find(request->store, request->name, 0, err);
    if (!job)
        return false;
    QD_AUTOFREE char *path = qd_jobs_path(request->store, request->name, "worker.log");
    qd_mapping log;
    qd_mapping_open(&log, path, err); /* on failure it reads as empty */
    size_t size = log.size < LOG_BYTES ? log.size : LOG_BYTES;
    struct MHD_Response *end = MHD_create_response_from_buffer(
        size, (void *)(log.bytes + log.size - size), MHD_RESPMEM_MUST_COPY);
    qd_mapping_close(&log);
    return qd_reply(request, MHD_HTTP_OK, "text/plain; charset=utf-8", end);
}

static json_t *find_part(json_t *diagnostics, const char *part) {
    QD_AUTOFREE char *member = qd_format("%s", part);
    for (char *hyphen = member; (hyphen = strchr(hyphen, '-'));)
        *hyphen = '_';
    return json_object_get(diagnostics, member);
}

bool qd_get_diagnostics(qd_request *request, qd_error *err) {
    const char *id = request->name, *part = request->path;
    json_auto_t *job = qd_jobs_find(request->store, id, 0, err);
    if (!job)
        return false;
    json_auto_t *diagnostics = qd_jobs_read(request->store, id, "diagnostics.json", err);
    if (!diagnostics && err->code != QD_NOT_FOUND)
        return false;
    json_t *found = part ? find_part(diagnostics, part) : diagnostics;
    if (found)
        return qd_reply_json(request, MHD_HTTP_OK, json_incref(found));

    QD_AUTOFREE char *what =
        part ? qd_format("diagnostics part '%.100s'", part) : qd_format("%s", "diagnostics");
    const char *state = qd_json_string(job, "state");
    if (!qd_json_integer(job, "finished_at"))
        return qd_fail(err, QD_CONFLICT,
                       "Job %s is %s and has no %s yet. Wait for it with GET /v1/jobs/%s?wait=60.",
                       id, state, what, id);
    if (strcmp(state, "succeeded") != 0)
        return qd_fail(err, QD_NOT_FOUND, "Job %s ended as '%s' with no %s. Retry it.", id, state,
                       what);
    return qd_fail(err, QD_NOT_FOUND,
                   "Job %s has no %s. A job has only the parts that apply to its model, its method "
                   "and its evaluation.",
                   id, what);
}
