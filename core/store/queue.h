/* The scheduler's side of jobs.h: taking a job, reporting on it and letting it go. */
#pragma once

#include "core/store/jobs.h"

/* A count that rises whenever a job comes, changes its state or is released. */
uint64_t qd_jobs_changes(qd_store *store);
/* Waits up to `seconds` for it to pass `changes`, or for the store to be interrupted. */
void qd_jobs_await_change(qd_store *store, uint64_t changes, double seconds);
/* Raises the count, to end such waits. */
void qd_jobs_wake(qd_store *store);
/* The head of the queue for devices, or else for transfers: the most urgent, then the oldest.
 * [{id, devices: how many it wants, least_bytes: of tensors, on each, stage}] */
json_t *qd_jobs_waiting(qd_store *store, bool for_device, qd_error *err);
/* Starts and holds a waiting job. `executor` and `device` are NULL for a transfer. Returns {id,
 * name, lane, executor, device, plan, urls, warnings, crashes, work_at_crash, result}. */
json_t *qd_jobs_claim(qd_store *store, const char *id, const char *executor, const char *device,
                      qd_error *err);
/* The same for each job that holds devices. In a store just opened, these are on a cluster. */
json_t *qd_jobs_held(qd_store *store, qd_error *err);
/* False once the job's worker should be stopped. */
bool qd_jobs_should_run(qd_store *store, const char *id);
/* A NULL `progress` keeps the last one. */
bool qd_jobs_report(qd_store *store, const char *id, const json_t *progress, const json_t *warnings,
                    qd_error *err);
/* Shows, as the stage "pending", why the job has no worker yet. */
void qd_jobs_report_wait(qd_store *store, const char *id, const char *reason);
/* Removes what the job's folder no longer needs, and suspends the job if it is still running. */
bool qd_jobs_release(qd_store *store, const char *id, qd_error *err);

/* Releases the jobs whose workers ended with the last daemon. */
bool qd_jobs_recover(qd_store *store, qd_error *err);
