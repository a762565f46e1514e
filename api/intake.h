/* Makes bytes, however they arrive, into a checkpoint, one file of a checkpoint, or a corpus. They
 * gather in a stage, are checked there, and only then are published. A checkpoint keeps only the
 * files that model_files.h chooses, and its record names the others in "left_out".
 *
 * A `target` is an object of texts: "kind" and "name", and optionally
 *
 *   path            of the one file, in a checkpoint that is sealed later
 *   format, field   how a corpus is read
 *   sha256          what the file, the archive or the folder must hash to
 *   stem            in place of a name: the name is then this and the start of the hash
 *
 * with "details", an object that is added to the record. */
#pragma once

#include "api/api.h"

typedef struct qd_intake qd_intake;

/* Refuses what it can before any byte comes. */
qd_intake *qd_intake_new(const qd_api_config *config, json_t *target, qd_error *err);
/* Removes whatever was not published. Accepts NULL. */
void qd_intake_free(qd_intake *intake);

/* Starts the one body, which for a whole checkpoint is an archive. With a `path`, starts one more
 * file of a whole checkpoint instead. */
bool qd_intake_begin(qd_intake *intake, const char *path, qd_error *err);
bool qd_intake_add(qd_intake *intake, const void *bytes, size_t size, qd_error *err);
/* The same from a file in the data folder. `known` has its "bytes" and "sha256", or is NULL. */
bool qd_intake_take(qd_intake *intake, const char *path, const char *source, const json_t *known,
                    qd_error *err);
/* Takes the files that were sent one by one. Sets *any to whether there are some. */
bool qd_intake_take_draft(qd_intake *intake, bool *any, qd_error *err);

/* Whether the target is a whole checkpoint. */
bool qd_intake_takes_folder(const qd_intake *intake);

/* Returns the stored record, or for one file its {path, bytes, sha256}. */
json_t *qd_intake_finish(qd_intake *intake, bool *created, qd_error *err);
