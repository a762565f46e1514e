/* One attempt at a job: the daemon's side of the job folder in core/job/job.h. */
#pragma once

#include "core/store/jobs.h"

/* Lays out the folder of a claimed job, runs a worker on it, passes on its progress and publishes
 * its artifact. Returns, with the worker gone, the event that follows and that event's detail. */
qd_job_event qd_attempt_run(qd_store *store, const json_t *job, const char *device,
                            json_t **detail);
