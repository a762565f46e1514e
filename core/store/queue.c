#include "core/store/queue.h"

#include "core/base/json.h"
#include "core/store/database.h"

#define SELECT_CLAIMED                                                                             \
    "SELECT id, name, held, lane, executor, device, plan, urls, warnings, crashes, "               \
    "work_at_crash, result FROM jobs"

uint64_t qd_jobs_changes(qd_store *store) {
    QD_LOCKED(store);
    return store->changes;
}

void qd_jobs_await_change(qd_store *store, uint64_t changes, double seconds) {
    QD_LOCKED(store);
    struct timespec deadline = qd_db_deadline(seconds);
    while (!store->interrupted && store->changes == changes && qd_db_await_change(store, &deadline))
        continue;
}

void qd_jobs_wake(qd_store *store) {
    QD_LOCKED(store);
    qd_jobs_announce(store);
}

json_t *qd_jobs_waiting(qd_store *store, bool for_device, qd_error *err) {
    return qd_db_query(
        store, err,
        "SELECT id, coalesce(json_extract(plan, '$.request.devices'), 1) AS devices,"
        "  json_extract(plan, '$.estimate.least_device_bytes') AS least_bytes,"
        "  json_extract(progress, '$.stage') AS stage FROM jobs WHERE active = 1 AND held = 0 AND"
        "  (lane = 'device') = ?1 ORDER BY priority DESC, id LIMIT 32",
        "[i]", for_device);
}

json_t *qd_jobs_claim(qd_store *store, const char *id, const char *executor, const char *device,
                      qd_error *err) {
    QD_LOCKED(store);
    json_auto_t *job = qd_jobs_row(store, SELECT_CLAIMED, id, err);
    if (qd_json_integer(job, "held") || (job && qd_json_is(job, "lane", "device") == !executor)) {
        qd_error_set(err, QD_CONFLICT, "Job %s is not waiting for that.", id);
        return NULL;
    }
    json_auto_t *place = json_pack("{ss* ss*}", "executor", executor, "device", device);
    if (!job || !qd_jobs_move(store, id, QD_JOB_START, place, err))
        return NULL;
    json_object_update(job, place);
    return json_incref(job);
}

json_t *qd_jobs_held(qd_store *store, qd_error *err) {
    return qd_db_query(store, err,
                       SELECT_CLAIMED " WHERE active = 1 AND held = 1 AND lane = 'device'", "[]");
}

bool qd_jobs_should_run(qd_store *store, const char *id) {
    json_auto_t *status = qd_jobs_status(store, id, &(qd_error){0});
    /* A database that cannot be read just now is no reason to stop hours of work. */
    return !qd_store_interrupted(store) && (!status || qd_json_is(status, "state", "running"));
}

bool qd_jobs_report(qd_store *store, const char *id, const json_t *progress, const json_t *warnings,
                    qd_error *err) {
    return qd_db_run(store, err,
                     "UPDATE jobs SET revision = revision + 1, progress = coalesce(?2, progress), "
                     "warnings = ?3 WHERE id = ?1",
                     "[sO?O]", id, progress, warnings);
}

void qd_jobs_report_wait(qd_store *store, const char *id, const char *reason) {
    json_auto_t *progress = json_pack("{ss si si sn ss}", "stage", "pending", "done", 0, "total", 1,
                                      "seconds_left", "reason", reason);
    qd_db_run(store, &(qd_error){0},
              "UPDATE jobs SET revision = revision + 1, progress = ?2 WHERE id = ?1", "[sO]", id,
              progress);
}

bool qd_jobs_release(qd_store *store, const char *id, qd_error *err) {
    json_auto_t *status = qd_jobs_status(store, id, err);
    if (!status)
        return false;
    /* Inputs are linked afresh for each worker. Left here, they would keep deleted files alive. */
    qd_jobs_remove(store, id, "inputs");
    if (qd_json_is(status, "state", "succeeded") || !qd_json_is(status, "lane", "import"))
        qd_jobs_remove(store, id, "imports");
    if (qd_json_is(status, "state", "succeeded")) {
        qd_jobs_remove(store, id, "work");
        qd_jobs_remove(store, id, "artifact");
    }
    QD_LOCKED(store);
    bool ok = (qd_jobs_move(store, id, QD_JOB_SUSPEND, NULL, err) || err->code == QD_CONFLICT) &&
              qd_db_run(store, err, "UPDATE jobs SET held = 0 WHERE id = ?1", "[s]", id);
    qd_jobs_announce(store);
    return ok;
}

bool qd_jobs_recover(qd_store *store, qd_error *err) {
    json_auto_t *held =
        qd_db_query(store, err,
                    "SELECT id FROM jobs WHERE active = 1 AND held = 1 AND (lane != "
                    "'device' OR coalesce(executor, 'local') = 'local')",
                    "[]");
    size_t i;
    const json_t *job;
    json_array_foreach (held, i, job)
        if (!qd_jobs_release(store, qd_json_string(job, "id"), err))
            return false;
    return held != NULL;
}
