/* An artifact as a whole: a Hugging Face folder with a manifest, quantd.json. */
#pragma once

#include "core/export/format.h"

/* A file's "bytes" and "sha256", as a manifest lists them. */
json_t *qd_file_listing(const char *path, qd_error *err);

/* Completes an artifact whose shards are written. `manifest` says how it was made, and gains what
 * was written. `diagnostics` are the job's so far, for the model card. */
bool qd_artifact_finish(const qd_export *export, json_t *manifest, const json_t *diagnostics,
                        qd_error *err);

/* Writes the card and quantd.json again, once the diagnostics may have gained "domains", and the
 * manifest "gates". The files show the gates only if one was not met. */
bool qd_artifact_describe_again(const char *folder, json_t *manifest, const json_t *diagnostics,
                                qd_error *err);

/* Its quantd.json. */
json_t *qd_artifact_manifest(const char *folder, qd_error *err);

/* The grids that a budget chose for it, which the caller frees. Any other artifact's follow from
 * its request, and leave *assignment NULL. */
bool qd_artifact_grids(qd_assignment **assignment, const char *folder, const qd_arch *arch,
                       qd_error *err);

/* Refuses one of a later format version. */
qd_weights *qd_artifact_open(const char *folder, qd_error *err);
