/* An artifact as a whole: a Hugging Face folder with a manifest, quantd.json. */
#pragma once

#include "core/export/format.h"

/* A file's "bytes" and "sha256", as a manifest lists them. */
json_t *qd_file_listing(const char *path, qd_error *err);

/* Completes an artifact whose shards are written. `manifest` says how it was made, and gains what
 * was written. `layers` is calibration's report, for the model card. */
bool qd_artifact_finish(const qd_export *export, json_t *manifest, const json_t *layers,
                        qd_error *err);

/* Writes the card and quantd.json again, once the manifest has gained "gates". The files show the
 * gates only if one was not met, so that a gate alone changes no byte. */
bool qd_artifact_record_gates(const char *folder, json_t *manifest, const json_t *layers,
                              qd_error *err);

/* Its quantd.json. */
json_t *qd_artifact_manifest(const char *folder, qd_error *err);

/* Refuses one of a later format version. */
qd_weights *qd_artifact_open(const char *folder, qd_error *err);
