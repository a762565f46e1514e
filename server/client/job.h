/* Seeing a job through. Its Idempotency-Key comes from its request, so the same command finds the
 * same job again, and retries it if it had stopped. */
#pragma once

#include "server/client/connection.h"
#include "server/client/workspace.h"

/* Returns the job once it has succeeded or missed a gate. An interruption cancels it. */
json_t *qd_client_job_run(qd_connection *connection, qd_workspace *workspace, const json_t *request,
                          qd_error *err);
/* Cancels all that is queued or running: only for the client's own server. */
bool qd_client_jobs_cancel(qd_connection *connection, qd_error *err);
bool qd_client_job_missed_gate(const json_t *job);
/* The path of a job, and then `rest`. The caller frees it. */
char *qd_client_job_path(const json_t *job, const char *rest);
