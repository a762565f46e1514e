/* An artifact as a whole: a Hugging Face folder with a manifest, quantd.json. */
#pragma once

#include "core/model/checkpoint.h"

enum { QD_FORMAT_VERSION = 1 };

/* Completes a folder whose shards are written: the index, the config, the source's side files and
 * the manifest. `arch` is the written model's. `manifest` says how it was made, and gains
 * "format_version", "bits_per_weight", "quantized_share" and "files". */
bool qd_artifact_finish(const char *folder, const char *source_folder, const qd_checkpoint *source,
                        const qd_arch *arch, json_t *manifest, qd_error *err);

/* Its quantd.json. */
json_t *qd_artifact_manifest(const char *folder, qd_error *err);

/* Refuses one of a later format version. */
qd_weights *qd_artifact_open(const char *folder, qd_error *err);
