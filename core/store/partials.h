/* Resumable uploads. A partial is the file uploads/ID, and a row that says how much of it is known
 * to be on disk: {id, length, offset, metadata, expires_at}. */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

enum { QD_MAX_PARTIALS = 10000, QD_PARTIAL_DAYS = 7 }; /* since the last bytes came */

json_t *qd_partial_new(qd_store *store, int64_t length, const char *metadata, qd_error *err);
json_t *qd_partial_find(qd_store *store, const char *id, qd_error *err);
bool qd_partial_delete(qd_store *store, const char *id, qd_error *err);
/* The caller frees it. */
char *qd_partial_path(const qd_store *store, const char *id);

/* A descriptor that appends at the offset, having dropped anything past it; or -1. */
int qd_partial_open(qd_store *store, const json_t *partial, qd_error *err);
/* Syncs the file, then records its first `offset` bytes as there. */
bool qd_partial_commit(qd_store *store, const char *id, int file, int64_t offset, qd_error *err);
/* Records the upload as whole, once what it held is published, and drops its file. */
bool qd_partial_complete(qd_store *store, const char *id, qd_error *err);

/* Forgets those that have expired. */
bool qd_partials_expire(qd_store *store, qd_error *err);
/* Gives each of them its QD_PARTIAL_DAYS anew. */
bool qd_partials_renew(qd_store *store, qd_error *err);
