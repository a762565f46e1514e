/* files/: one file per content, for as long as a row of the table `files` refers to it. For this
 * folder only. `files` is always an array of {path, bytes, sha256}, synced, under `folder`. */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

/* Where the content of one of `files` is kept. The caller frees it. */
char *qd_blob_path(const qd_store *store, const json_t *file);
/* Reads it whole. Says how it is damaged, such as "is missing", or gives NULL. */
const char *qd_blob_damage(const qd_store *store, const json_t *file);

/* Puts these files in place of any stored copies that are damaged. Slow, so without the lock. */
bool qd_blobs_mend(qd_store *store, const char *folder, const json_t *files, qd_error *err);
/* Gives the files their durable names here, by hard links. They are garbage until a row refers to
 * them. With the lock held, and outside a transaction. */
bool qd_blobs_adopt(qd_store *store, const char *folder, const json_t *files, qd_error *err);
