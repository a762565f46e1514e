/* An artifact's config.json. */
#pragma once

#include "core/export/artifact.h"

/* The source's, with the quantization block, and changed only where it misdescribes the tensors. */
json_t *qd_artifact_config(const qd_export *export);
