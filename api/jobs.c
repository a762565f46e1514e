/* Submitting, following and steering jobs, and reading their diagnostics. */
#include "core/store/jobs.h"

#include <string.h>

#include "api/routes.h"
#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/job/job.h"
#include "core/store/objects.h"

enum { CANCEL_SECONDS = 30 };

static json_t *find_record(void *store, const char *kind, const char *name, qd_error *err) {
    return strcmp(kind, "job") == 0 ? qd_jobs_find(store, name, 0, err)
                                    : qd_object_find(store, kind, name, err);
}

static json_t *read_job_file(qd_store *store, const char *id, const char *path, qd_error *err) {
    QD_AUTOFREE char *file = qd_jobs_path(store, id, path);
    if (qd_path_exists(file))
        return qd_json_load(file, JSON_ALLOW_NUL, err);
    qd_error_set(err, QD_NOT_FOUND, "Job %s has written no %s.", id, path);
    return NULL;
}

static json_t *read_file(void *store, const char *kind, const char *name, const char *path,
                         qd_error *err) {
    json_auto_t *record = find_record(store, kind, name, err);
    if (record && strcmp(kind, "job") == 0)
        return read_job_file(store, name, path, err);
    const json_t *file = record ? qd_object_file(record, path, err) : NULL;
    return file ? qd_object_read_json(store, file, err) : NULL;
}

/* Under one lock, so that nothing the plan names can change before the job is queued. `forecast`
 * is added to the plan. */
static json_t *submit(qd_request *request, json_t *forecast, bool dry_run, qd_error *err) {
    qd_store_lock(request->store);
    json_auto_t *plan =
        qd_job_plan(request->body, &(qd_catalog){find_record, read_file, request->store}, err);
    json_object_update(plan, forecast);
    json_t *job = plan ? qd_jobs_submit(request->store, plan, dry_run, err) : NULL;
    qd_store_unlock(request->store);
    return job;
}

/* Outside the lock, since it reads the inputs. A job whose inputs or device defeat the estimate
 * goes without one, and meets the fault itself when it runs. NULL if the request is refused. */
static json_t *forecast_of(qd_request *request, qd_error *err) {
    json_auto_t *plan =
        qd_job_plan(request->body, &(qd_catalog){find_record, read_file, request->store}, err);
    if (!plan)
        return NULL;
    json_t *forecast = request->config->estimate_job(request->config, plan, err);
    if (!forecast)
        qd_log("A job has no estimate: %s", err->message);
    return forecast ? forecast : json_pack("{sn}", "estimate");
}

bool qd_post_job(qd_request *request, qd_error *err) {
    const char *flag = qd_json_string(request->query, "dry_run");
    bool dry_run = flag && strcasecmp(flag, "true") == 0;
    if (flag && !dry_run && strcasecmp(flag, "false") != 0)
        return qd_fail(err, QD_INVALID, "'dry_run' must be true or false, not '%.100s'.", flag);

    json_auto_t *forecast = forecast_of(request, err);
    json_auto_t *job = forecast ? submit(request, forecast, dry_run, err) : NULL;
    if (!qd_reply_json(request, dry_run ? MHD_HTTP_OK : MHD_HTTP_ACCEPTED, json_incref(job)))
        return false;
    if (!dry_run)
        qd_reply_header(request, "Location", "/v1/jobs/%s", qd_json_string(job, "id"));
    return true;
}

bool qd_list_jobs(qd_request *request, qd_error *err) {
    int fetch;
    const char *after = qd_json_string(request->query, "after");
    return qd_request_page_size(request, &fetch, err) &&
           qd_reply_page(request, fetch, qd_jobs_list(request->store, after, fetch, err));
}

static bool reply_job(qd_request *request, unsigned status, double wait, qd_error *err) {
    return qd_reply_json(request, status, qd_jobs_find(request->store, request->name, wait, err));
}

bool qd_get_job(qd_request *request, qd_error *err) {
    double wait = 0;
    return qd_request_number(request, "wait", 0, QD_MAX_WAIT_SECONDS, &wait, err) &&
           reply_job(request, MHD_HTTP_OK, wait, err);
}

bool qd_delete_job(qd_request *request, qd_error *err) {
    return qd_jobs_delete(request->store, request->name, err) && qd_reply_empty(request);
}

/* Answers once the worker is gone. Cancelling twice is no error. */
bool qd_cancel_job(qd_request *request, qd_error *err) {
    if (!qd_jobs_move(request->store, request->name, QD_JOB_CANCEL, NULL, err)) {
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
    json_auto_t *diagnostics = read_job_file(request->store, id, "diagnostics.json", err);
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
