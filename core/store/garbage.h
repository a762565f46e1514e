/* The only way in which a stored file, a job's folder or a resumable upload leaves the disk.
 *
 * Each entry of files/, jobs/ and uploads/ is at every moment *kept*, by a row that refers to it,
 * or *garbage*, by a row of that table. Triggers add that row in the transaction that deletes the
 * other, and a file gets one before it is linked in. So an entry with neither is a *stray*: no
 * crash leaves one, and it shows that the database is not the one that goes with the folder.
 * For this folder only. */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

/* Removes the garbage of one of the three subfolders. What a failure leaves goes the next time. */
void qd_garbage_collect(qd_store *store, const char *subfolder);
void qd_garbage_collect_all(qd_store *store);

/* The strays' paths in the data folder; with `garbage_too`, all that is not kept. */
json_t *qd_garbage_strays(qd_store *store, bool garbage_too, qd_error *err);
