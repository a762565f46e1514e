/* The clients that wait for a job, each by an id of its own choice. They let a client that gives up
 * cancel its job without taking it from another. They are kept in memory only, since each names
 * itself again within seconds. Thread-safe. */
#pragma once

#include "core/store/store.h"

/* Counts `follower` among those of the job `id`, for `seconds` and a little longer. */
void qd_followers_add(const char *id, const char *follower, double seconds);
/* Drops it, and cancels the job. Fails with QD_CONFLICT if the job has another follower. */
bool qd_followers_cancel(qd_store *store, const char *id, const char *follower, qd_error *err);
