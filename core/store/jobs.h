/* Jobs, and their states. queue.h has the scheduler's side.
 *
 *   event     from              to          by
 *   START     queued            running     qd_jobs_claim
 *   SUCCEED   running           succeeded   the scheduler, once the artifact is published
 *   IMPORTED  running           queued      the scheduler, for the lane "device"
 *   COMPUTED  running           queued      the scheduler, for the lane "publish"
 *   FAIL      running           failed      the scheduler
 *   CRASH     running           queued      the scheduler: the worker ended with no result
 *   SUSPEND   running           queued      the daemon, as it stops or after it was killed
 *   CANCEL    queued, running   cancelled   the user
 *   RETRY     failed, cancelled queued      the user
 *
 * qd_jobs_move makes every one of these changes. Apart from its state, a job is *held* from
 * qd_jobs_claim to qd_jobs_release, which covers the life of its worker. A job is *active* while
 * it is queued, running or held. Then:
 *
 *   1. A held job is never claimed or deleted, so its folder has one worker at most.
 *   2. An active job's inputs and artifact cannot be deleted, and its artifact's name is reserved,
 *      until it succeeds or fails: whoever sees it end may act at once.
 *   3. A job runs only on the content that it was planned for. */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

enum { QD_MAX_ACTIVE_JOBS = 10000 };

typedef enum {
    QD_JOB_START,
    QD_JOB_SUCCEED,
    QD_JOB_IMPORTED,
    QD_JOB_COMPUTED,
    QD_JOB_FAIL,
    QD_JOB_CRASH,
    QD_JOB_SUSPEND,
    QD_JOB_CANCEL,
    QD_JOB_RETRY,
} qd_job_event;

/* An Idempotency-Key, which may be NULL, and the hash of the request that it came with. */
typedef struct {
    const char *key, *request_hash;
} qd_idempotency;

/* Sets *job to the one that was submitted with this key, or to NULL. */
bool qd_jobs_recall(qd_store *store, qd_idempotency idempotency, json_t **job, qd_error *err);
/* Refuses one more active job, if the queue is at its limit. */
bool qd_jobs_check_room(qd_store *store, qd_error *err);
/* Queues a plan from qd_job_plan, naming its artifact if the user did not, and returns the job.
 * A dry run makes the same checks and returns what is planned. */
json_t *qd_jobs_submit(qd_store *store, json_t *plan, qd_idempotency idempotency, bool dry_run,
                       qd_error *err);
/* Gives a running job that has imported its sources the plan that a device will run. */
bool qd_jobs_replan(qd_store *store, const char *id, json_t *plan, qd_error *err);

/* Waits for the job to be no longer active, or the store interrupted. False if the time ran out. */
bool qd_jobs_await(qd_store *store, const char *id, double seconds);
/* The job as the API shows it, after such a wait. */
json_t *qd_jobs_find(qd_store *store, const char *id, double seconds, qd_error *err);
/* Any part may be NULL. */
typedef struct {
    const char *after, *state, *type;
    const json_t *labels;
} qd_job_filter;
/* Up to `limit` jobs, newest first. */
json_t *qd_jobs_list(qd_store *store, qd_job_filter filter, int limit, qd_error *err);
/* [{"id"}] of the finished jobs that made or evaluated this artifact record, newest first. */
json_t *qd_jobs_evaluating(qd_store *store, const json_t *artifact, int limit, qd_error *err);
bool qd_jobs_delete(qd_store *store, const char *id, qd_error *err);
/* The path of a file in a job's folder. The caller frees it. */
char *qd_jobs_path(const qd_store *store, const char *id, const char *relative);
/* A JSON file there, or QD_NOT_FOUND. */
json_t *qd_jobs_read(const qd_store *store, const char *id, const char *relative, qd_error *err);

/* `detail` is {executor, device} for START, the result for SUCCEED and COMPUTED, the error for
 * FAIL, which may hold a "result", and {crashes, work} for CRASH. A result's gates go into the
 * artifact's record. An event that the job's state does not allow is QD_CONFLICT. */
bool qd_jobs_move(qd_store *store, const char *id, qd_job_event event, const json_t *detail,
                  qd_error *err);

/* For the rest of the store: the row that `select`, which has no WHERE, gives for this job. */
json_t *qd_jobs_row(qd_store *store, const char *select, const char *id, qd_error *err);
/* {state, active, held, name, lane, urls, inputs} */
json_t *qd_jobs_status(qd_store *store, const char *id, qd_error *err);
void qd_jobs_remove(const qd_store *store, const char *id, const char *relative);
/* With the lock held: wakes whoever waits for a change. */
void qd_jobs_announce(qd_store *store);
