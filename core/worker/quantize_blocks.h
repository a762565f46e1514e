/* Takes a `quantize` job through its blocks, making those that no other device or earlier run has.
 */
#pragma once

#include "core/export/shards.h"
#include "core/quant/calibrate.h"
#include "core/worker/quantizing.h"

/* In the worker, returns once every block's shard is on disk. */
bool qd_quantize_blocks(qd_quantizing *q);
/* Takes the samples through the block as it is stored, so that a resumed job has the same. `shard`
 * is NULL for one that is on disk. */
bool qd_quantize_advance(const qd_quantizing *q, qd_calibration *calibration, int32_t index,
                         const qd_shard *shard, qd_error *err);
