/* Has the model write the rest of its calibration samples. */
#pragma once

#include "core/worker/worker.h"

/* A stretch of the samples' tokens, of which only the first are there. Gaps differ in length by one
 * at most. */
typedef struct {
    int32_t start, length, given;
} qd_gap;

/* Start it zeroed, and free `items`. */
typedef struct {
    qd_gap *items;
    int32_t count;
} qd_gaps;

/* Fills each gap from its own opening alone. What is written is kept for other jobs. */
bool qd_worker_finish_samples(qd_worker *w, qd_sequences *samples, qd_gaps gaps,
                              const qd_weights *teacher);
