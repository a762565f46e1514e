/* The bytes of a job's shards before they are made, for the formats that keep them. These fill a
 * format's `part_bytes` and `other_bytes`. */
#pragma once

#include "core/export/format.h"

int64_t qd_sharded_part_bytes(const qd_export *export, const qd_tensor_spec *spec, int32_t part);
int64_t qd_sharded_other_bytes(const qd_export *export, int64_t total, qd_error *err);
