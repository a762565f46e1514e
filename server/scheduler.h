/* Runs queued jobs, oldest first, one at a time on each device. */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

typedef struct qd_scheduler qd_scheduler;

/* `devices` is an array of {"id"}, and must outlive the scheduler. */
qd_scheduler *qd_scheduler_start(qd_store *store, const json_t *devices, qd_error *err);
/* Interrupts the store, ends the workers and puts their jobs back in the queue. Accepts NULL. */
void qd_scheduler_stop(qd_scheduler *scheduler);
