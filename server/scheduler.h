/* The daemon's own threads: one for each job that may run at once, one that collects what is
 * abandoned, and a crew each for transfers and for webhooks. */
#pragma once

#include "api/api.h"
#include "server/executors/executor.h"

typedef struct qd_scheduler qd_scheduler;

/* Runs up to `slots` workers at once. Its arguments must outlive it. */
qd_scheduler *qd_scheduler_start(const qd_api_config *config, const qd_executor *executor,
                                 size_t slots, const char *webhook_secret, qd_error *err);
/* Stops local workers, whose jobs return to the queue. A cluster's go on. Accepts NULL. */
void qd_scheduler_stop(qd_scheduler *scheduler);
