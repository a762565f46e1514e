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

/* How many of a linear's experts are solved together. That can decide a GPU's bits, so it goes by
 * the shape alone: a quarter of a pool, or fewer where their Hessians would pass 1 GB. */
static inline int32_t qd_solved_together(qd_shape shape) {
    int64_t fitting = ((int64_t)1 << 28) / (shape.cols * shape.cols);
    return (int32_t)QD_MAX(QD_MIN(qd_ceil_div(shape.experts, 4), fitting), 1);
}

/* Of the statistics of one expert, in a block of so many layers. */
static inline int64_t qd_statistics_bytes(qd_shape shape, int32_t layers, qd_rounding rounding) {
    int64_t uses = qd_site_is_routed(shape.site) ? layers : 1;
    int64_t sets = rounding.correction == QD_BEST_CORRECTED ? 2 : 1;
    int64_t cross = rounding.correction ? shape.rows / shape.experts : 0;
    return 4 * sets * uses * shape.cols * (shape.cols + cross + 1);
}
