/* The webhooks that are still to be delivered. One is added in the same commit that ends its job.
 */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

/* For the rest of the store. `job` is as the API shows it. */
bool qd_deliveries_add(qd_store *store, const json_t *job, const char *url, qd_error *err);

/* Waits for one that is due. Returns {id, job, url, body, attempts}, or NULL on failure and once
 * the store is interrupted. */
json_t *qd_deliveries_next(qd_store *store, qd_error *err);
/* Records an attempt. `fault` is NULL for success, and `hopeless` ends the retries. */
bool qd_deliveries_report(qd_store *store, const json_t *delivery, const char *fault, bool hopeless,
                          qd_error *err);
