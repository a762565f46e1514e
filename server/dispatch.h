/* Takes jobs off the queue as there is somewhere to run them. Safe from any thread. */
#pragma once

#include <pthread.h>

#include "core/store/queue.h"
#include "server/executors/executor.h"

typedef struct {
    qd_store *store;
    const qd_executor *executor; /* NULL for transfers */
    const json_t *devices;
    pthread_mutex_t turn; /* one thread looks at the queue at a time */
} qd_dispatcher;

/* Waits for a job, and claims it. NULL on failure, and once the store is interrupted. */
json_t *qd_dispatch(qd_dispatcher *self, qd_error *err);
