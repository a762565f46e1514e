/* Calibration samples from a diffusion model's own decoding. */
#pragma once

#include "core/model/trace.h"

typedef struct {
    float floor;   /* every token's weight */
    float horizon; /* the share of the steps over which a coming commit's weight falls by e */
    float doubt;   /* the share of that weight which a commit loses at a margin of 1 */
} qd_frontier;

/* Appends `count` states, which take the prompts in turn, each at a random step. Returns one weight
 * per token, which the caller frees. */
float *qd_frontier_states(qd_sequences *samples, qd_model *model, const qd_trace *trace,
                          int32_t count, qd_frontier frontier, uint64_t key);
