/* files/: one file per content, for as long as a row of the table `files` refers to it. For this
 * folder only, with the lock held. `files` is always an array of {path, bytes, sha256}. */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

/* Where the content of one of `files` is kept. The caller frees it. */
char *qd_blob_path(const qd_store *store, const json_t *file);

/* Gives the synced files under `folder` their durable names here, by hard links. */
bool qd_blobs_adopt(qd_store *store, const char *folder, const json_t *files, qd_error *err);
/* Removes those of `files` that no row refers to. */
void qd_blobs_release(qd_store *store, const json_t *files);
/* Removes everything that no row refers to. */
bool qd_blobs_sweep(qd_store *store, qd_error *err);
