/* The data folder, which one daemon owns at a time:
 *
 *   quantd.db   SQLite: objects (objects.h), their files, and jobs (jobs.h)
 *   quantd.*    beside it, its revision (audit.h) and its reserve of disk space (reserve.h)
 *   files/HASH  every stored file, immutable and named by its SHA-256
 *   staging/    uploads in progress; emptied at each start
 *   uploads/ID  resumable uploads (partials.h)
 *   jobs/ID/    job folders, as core/worker/run.h describes them
 *   cache/      shared by workers
 *
 * Every function that takes a store is safe from any thread. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "core/base/error.h"

/* From lifecycle.h. */
typedef struct qd_store qd_store;

void qd_store_close(qd_store *store);

/* The absolute path of a file in the data folder. The caller frees it. */
char *qd_store_path(const qd_store *store, const char *relative);
int64_t qd_store_free_bytes(const qd_store *store);

/* Counts: of jobs by their state, of objects by their kind, and of "bytes", "partials" and
 * "deliveries". */
json_t *qd_store_census(qd_store *store, qd_error *err);

/* Ends every wait, now and later, so that the daemon can stop. */
void qd_store_interrupt(qd_store *store);
bool qd_store_interrupted(qd_store *store);
/* False once the store is interrupted. */
bool qd_store_sleep(qd_store *store, double seconds);
