/* Runs sequences that grow a block at a time, and keeps the keys and values of their finished
 * blocks. Those see nothing after them, so the result is that of running each sequence whole. For
 * a model that has no blocks it does just that. */
#pragma once

#include "core/model/model.h"

typedef struct {
    qd_model *model;
    qd_mat values;           /* in scratch, with a row for each token */
    int32_t *starts, *known; /* per sequence: its first row, and how many are final */
    qd_mat signals;          /* as `values`, for a model with a canvas */
    qd_turns turns;
} qd_prefix_cache;

/* For `sequences`, each of which may grow by `room`. Reads only their lengths. */
qd_prefix_cache qd_prefix_cache_new(qd_model *model, const qd_sequences *sequences, int32_t room);
void qd_prefix_cache_free(qd_prefix_cache *cache);

/* The key of a turn that takes one of `steps`. With a cache, what a step runs depends on the step
 * before, so none is passed over, and the cache keeps turns of its own. */
static inline uint64_t qd_step_key(const qd_arch *arch, int32_t step, int32_t steps) {
    return qd_decodes_in_blocks(arch) ? (uint64_t)step : qd_stretch_of(step, steps);
}

/* As qd_model_hidden. State i is the cache's sequence members[i], up to the end of a block. Since
 * the last call it may have changed from the start of what was then its last block, and `rows` lie
 * in that part. */
qd_mat qd_cached_hidden(qd_prefix_cache *cache, const qd_sequences *states, const int32_t *members,
                        const int32_t *rows, int32_t count);

/* Those of the canvas that a sequence was last run with. They are zero until qd_refine writes them.
 */
qd_mat qd_canvas_signals(const qd_prefix_cache *cache, int32_t member);
