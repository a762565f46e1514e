/* Whether a model still agrees with its own commits at the steps after them. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* One window position. Start it zeroed. */
typedef struct {
    int32_t later_steps, disagreements;
    int32_t lag; /* (the last step that disagreed) + 1 - (the commit's step), or 0 */
} qd_stability;

/* Call for each step after the commit, in order. */
static inline void qd_stability_note(qd_stability *position, int agrees) {
    position->later_steps++;
    if (!agrees) {
        position->disagreements++;
        position->lag = position->later_steps + 1;
    }
}

/* For d = 0 .. steps, the share of positions whose lag is at least d. */
json_t *qd_stability_ccdf(const qd_stability *positions, size_t count, int32_t steps);
/* {"mean_disagree", "never_agree"}, over the positions that have later steps. */
json_t *qd_stability_summary(const qd_stability *positions, size_t count);
