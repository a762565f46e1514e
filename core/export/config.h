/* An artifact's config.json. */
#pragma once

#include "core/export/artifact.h"

/* The source's, with the quantization block, and changed only where it misdescribes the tensors or
 * gives away something private. */
bool qd_config_write(const qd_export *export, qd_error *err);
