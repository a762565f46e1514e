/* Trains one block's transforms and clips toward the teacher's output. */
#pragma once

#include "core/base/progress.h"
#include "core/quant/recipe.h"
#include "core/quant/stream.h"

/* Leaves the result in the targets' quantizers. Reports progress in epochs, and returns
 * {"start", "end", "curve"}: the weighted mean squared error per value before, after, and in each
 * epoch. A block that would end worse than it began keeps its starting values. */
json_t *qd_learn(qd_targets targets, const qd_stream *stream, const qd_recipe *recipe,
                 qd_progress progress);
