/* What the formats share that keep a job's safetensors shards as their files, and load in Python.
 */
#pragma once

#include "core/export/format.h"

/* These three fill a format's `write`, `stored_bits` and `open`. */
bool qd_sharded_write(const qd_export *export, const qd_checkpoint *shards, qd_error *err);
double qd_sharded_bits(const qd_export *export, const qd_tensors *shards);
qd_weights *qd_sharded_open(const char *folder, qd_error *err);

/* Whether transformers can build the model: from its own classes, or from the source's code. */
bool qd_has_model_class(const qd_export *export);

bool qd_manifest_lists_runtime(const json_t *manifest, const char *runtime);
/* Opens a card's Python sample. `runtime` is the one that it needs, and `with` what else it does.
 * Returns the arguments that the call to load needs after the folder. */
const char *qd_card_begin_python(FILE *card, const json_t *manifest, const qd_family *family,
                                 const char *runtime, const char *with);
