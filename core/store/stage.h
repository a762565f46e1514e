/* A stage is a private folder where an upload gathers and is checked before it is published.
 * Freeing it removes the folder, so that a refused upload leaves nothing. One thread at a time. */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

enum { QD_MAX_FILES = 10000 };

typedef struct qd_stage qd_stage;

qd_stage *qd_stage_new(const qd_store *store, qd_error *err);
void qd_stage_free(qd_stage *stage);

/* Writes one file, hashing it on the way. It replaces an earlier one of the same path. */
bool qd_stage_begin(qd_stage *stage, const char *path, qd_error *err);
void qd_stage_write(qd_stage *stage, const void *bytes, size_t size);
bool qd_stage_end(qd_stage *stage, qd_error *err);

/* Adds an empty file in place of something that cannot be stored, such as a link. That is no fault
 * unless it is selected, which then fails with the sentence `refusal`. */
bool qd_stage_stand_in(qd_stage *stage, const char *path, const char *refusal, qd_error *err);
/* A new stage with only the files that are keys of `paths`. */
qd_stage *qd_stage_select(const qd_store *store, const qd_stage *stage, json_t *paths,
                          qd_error *err);

/* Makes the files' content durable, which publishing needs. */
bool qd_stage_sync(const qd_stage *stage, qd_error *err);

/* Adds the file `source` as `path`, by a hard link. `file` gives its "bytes" and "sha256". */
bool qd_stage_link(qd_stage *stage, const char *path, const char *source, const json_t *file,
                   qd_error *err);
/* The {path, bytes, sha256} of a file, borrowed, or NULL. */
const json_t *qd_stage_find(const qd_stage *stage, const char *path);

/* While all the files are in one subfolder, makes that the stage's folder. */
void qd_stage_descend(qd_stage *stage);

const char *qd_stage_folder(const qd_stage *stage);
/* A new array of {path, bytes, sha256}. */
json_t *qd_stage_files(const qd_stage *stage);
