/* Whether a model still agrees with its own commits at the steps after them. */
#pragma once

#include "core/model/trace.h"

/* For d = 0 .. qd_longest_stay, the share of positions whose lag is at least d. */
json_t *qd_stability_ccdf(const qd_trace *trace);
/* mean_disagree and never_agree, over the positions that have later steps, with intervals. */
json_t *qd_stability_summary(const qd_trace *trace);
