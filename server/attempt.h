/* One attempt at a job: the daemon's side of the job folder in core/worker/run.h. */
#pragma once

#include "core/store/queue.h"
#include "server/executors/executor.h"

/* Lays out the folder of a claimed job, runs a worker on it or finds the one that the last daemon
 * started, and follows it. Gives, with the worker gone, the event that follows and that event's
 * detail. False if the daemon is stopping, and has left the worker on its cluster. */
bool qd_attempt_run(qd_store *store, const qd_executor *executor, const json_t *job,
                    qd_job_event *event, json_t **detail);
