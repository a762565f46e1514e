/* The daemon's own threads: one that runs jobs on each device, a few that move jobs' files, one
 * that delivers webhooks and one that collects what is abandoned. */
#pragma once

#include "api/api.h"

typedef struct qd_scheduler qd_scheduler;

/* Both must outlive it. */
qd_scheduler *qd_scheduler_start(const qd_api_config *config, const char *webhook_secret,
                                 qd_error *err);
/* Stops the workers. Their jobs return to the queue. Accepts NULL. */
void qd_scheduler_stop(qd_scheduler *scheduler);
