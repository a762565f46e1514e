/* Objects: named, immutable sets of files. A kind is "checkpoint", "artifact" or "corpus"; look-ups
 * also take "model", for either of the first two. An object's record is what the API shows:
 *
 *   {"kind", "name", "sha256", "bytes", "created_at", details of its kind..., "files"}
 *
 * `files` is an array of {path, bytes, sha256} in path order. A corpus has one file, and its hash.
 * A folder's hash is that of the lines "HASH  PATH\n", as sha256sum prints them. */
#pragma once

#include <jansson.h>

#include "core/store/stage.h"
#include "core/store/store.h"

/* Makes a record. `details` may be NULL. */
json_t *qd_object_describe(const char *kind, const char *name, const json_t *files,
                           const json_t *details);

/* Fails if the name is not one, or if no upload of this kind could ever be given it. */
bool qd_object_check_name(qd_store *store, const char *kind, const char *name, qd_error *err);
/* Sets *stored to the record that already has this name and content, or to NULL if the name is
 * free. Anything else is QD_CONFLICT. */
bool qd_object_match(qd_store *store, const json_t *record, json_t **stored, qd_error *err);
/* Stores the record and its synced files under `folder`, unless it matches what is there. Returns
 * the stored record. Either way, its files mend any stored copies that are damaged. An artifact's
 * "job" may take the name that it reserved. */
json_t *qd_object_publish(qd_store *store, const json_t *record, const char *folder, bool *created,
                          qd_error *err);

json_t *qd_object_find(qd_store *store, const char *kind, const char *name, qd_error *err);
/* Up to `limit` records, in name order. `after` and the filter `labels` may be NULL. */
json_t *qd_objects_list(qd_store *store, const char *kind, const char *after, const json_t *labels,
                        int limit, qd_error *err);
/* Deleting a checkpoint also discards the draft of that name. */
bool qd_object_delete(qd_store *store, const char *kind, const char *name, qd_error *err);

/* One of a record's files, borrowed. */
const json_t *qd_object_file(const json_t *record, const char *path, qd_error *err);
/* Returns a descriptor for one of a record's files, or -1. */
int qd_object_open(qd_store *store, const json_t *file, qd_error *err);
char *qd_object_read_text(qd_store *store, const json_t *file, qd_error *err);
json_t *qd_object_read_json(qd_store *store, const json_t *file, qd_error *err);
/* Makes `target` the corpus's file or the model's folder, by hard links. */
bool qd_object_link(qd_store *store, const json_t *record, const char *target, qd_error *err);

/* A draft is the files sent so far for a checkpoint that is uploaded one file at a time. It
 * outlives restarts and failed checks, and goes when the checkpoint is published. */
enum { QD_DRAFT_DAYS = 7 };

/* Adds or replaces the stage's only file, and returns it. Once the checkpoint exists, it accepts
 * only the files that the checkpoint has or left out. It mends as publishing does. */
json_t *qd_draft_add(qd_store *store, const char *name, const qd_stage *stage, bool *created,
                     qd_error *err);
bool qd_draft_remove(qd_store *store, const char *name, const char *path, qd_error *err);
/* An empty array if there is no draft. */
json_t *qd_draft_files(qd_store *store, const char *name, qd_error *err);
/* Links the draft's files into a stage. */
bool qd_draft_stage(qd_store *store, const char *name, qd_stage *stage, qd_error *err);
/* Forgets the drafts that nothing was added to for QD_DRAFT_DAYS. */
bool qd_drafts_expire(qd_store *store, qd_error *err);
