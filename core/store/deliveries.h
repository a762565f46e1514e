/* The webhooks that are still to be delivered. One is added in the same commit that ends its job.
 */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

/* For the rest of the store. `job` is as the API shows it. */
bool qd_deliveries_add(qd_store *store, const json_t *job, const char *url, qd_error *err);

/* The one that is due first, of those whose receiver is not in the array `busy`. A receiver is a
 * URL without its query. Returns [{id, job, url, receiver, body, attempts, due_at}], or []. */
json_t *qd_deliveries_next(qd_store *store, const json_t *busy, qd_error *err);
/* Records an attempt. `fault` is NULL for success, and `hopeless` ends the retries. */
bool qd_deliveries_report(qd_store *store, const json_t *delivery, const char *fault, bool hopeless,
                          qd_error *err);
