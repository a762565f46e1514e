/* FAIR-Calib's first stage: how much each position of the window matters to decoding. */
#pragma once

#include "core/base/progress.h"
#include "core/model/denoise.h"

typedef enum { QD_EARLY, QD_LATE, QD_EVEN } qd_schedule;
typedef enum { QD_BY_PROBABILITY, QD_BY_ENTROPY, QD_BY_MARGIN } qd_reliability;
typedef enum { QD_BOTH_TERMS, QD_FRONTIER_TERM, QD_RELIABILITY_TERM } qd_terms;

typedef struct {
    qd_decoding decoding;
    qd_schedule schedule;
    double schedule_floor;
    qd_reliability reliability;
    qd_terms terms;
    double balance; /* lambda1; 0 gives the two terms equal totals */
} qd_probing;

/* Returns {"weights", "frontier", "reliability", "balance"}. The weights have mean 1, and are the
 * sum of the two terms. Every number is a float, so the prior survives being written as JSON.
 * `journal` is a qd_watcher's. */
json_t *qd_prior_probe(qd_model *teacher, const qd_sequences *prompts, const qd_probing *probing,
                       const char *journal, qd_progress progress);

/* One weight per token of the samples: `window` (a JSON array) over the rows that predict each
 * sample's last positions, and `floor` elsewhere. The caller frees them. */
float *qd_prior_lay(const json_t *window, float floor, const qd_sequences *samples,
                    const qd_arch *arch);
