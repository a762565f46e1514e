/* Takes a `quantize` job through its blocks, making those that no other device or earlier run has.
 */
#pragma once

#include "core/worker/quantizing.h"

/* In the worker, returns once every block's shard is on disk. */
bool qd_quantize_blocks(const qd_quantizing *q);
