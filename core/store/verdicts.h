/* An artifact's record keeps, as "gates", the verdicts of every job that judged it. They outlive
 * those jobs. For this folder only. */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

/* Puts the "gates" of a job's result, if it has any, in place of that job's earlier ones. `status`
 * is qd_jobs_status's. Within the transaction that ends the job. */
bool qd_verdicts_record(qd_store *store, const char *id, const json_t *status, const json_t *result,
                        qd_error *err);
