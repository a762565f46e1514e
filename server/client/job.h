/* Seeing a job through. Its Idempotency-Key comes from its request, so the same command finds the
 * same job again, and retries it if it had stopped. */
#pragma once

#include "server/client/connection.h"
#include "server/client/workspace.h"

typedef struct {
    json_t *request;
    json_t *context; /* what else must be equal for a job to be the same one, or NULL */
    bool afresh;     /* a job that already has its result does not count */
} qd_order;

/* Returns the job once it has ended, in whatever state. An interruption cancels it, unless another
 * client follows it too. */
json_t *qd_client_job_run(qd_connection *connection, qd_workspace *workspace, qd_order order,
                          qd_error *err);
/* The same for a job that was `found` on the server. */
json_t *qd_client_job_follow(qd_connection *connection, qd_workspace *workspace,
                             const json_t *found, qd_error *err);
/* A dry run. */
json_t *qd_client_job_plan(qd_connection *connection, const json_t *request, qd_error *err);
/* Cancels all that is queued or running: only for the client's own server. */
bool qd_client_jobs_cancel(qd_connection *connection, qd_error *err);

bool qd_client_job_is_unfinished(const json_t *job);
/* Whether it has succeeded or missed a gate. */
bool qd_client_job_is_complete(const json_t *job);
/* Fails with the job's error unless it is complete. */
bool qd_client_job_check(const json_t *job, qd_error *err);
