/* Turns the targets' weights into packed codes. */
#pragma once

#include "core/quant/recipe.h"
#include "core/quant/stream.h"

/* The codes go in `arena`. */
void qd_round_nearest(qd_arena *arena, qd_target *target, bool clip_search);

/* `teacher` is the untouched block, or NULL without the correction. Adds "linears" to `report`:
 * see findings.h. */
bool qd_round_gptq(qd_targets targets, const qd_block *teacher, const qd_stream *stream,
                   qd_rounding rounding, json_t *report, qd_error *err);

/* The memory that GPTQ's statistics may take at once. A pool that fits saves whole passes. */
static inline int64_t qd_statistics_budget(int64_t device_bytes, int64_t spare_bytes) {
    return QD_MIN(QD_MAX(spare_bytes, device_bytes / 10), device_bytes / 3);
}
