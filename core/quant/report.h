/* What calibration reports of each block, and GPTQ of each linear. */
#pragma once

#include "core/quant/solver.h"

/* The problem's weights less their rounded values, as work, in scratch. */
qd_mat qd_rounding_change(qd_device *device, qd_problem problem);

/* {channel, value} of the largest hidden state in the stream's input. */
json_t *qd_largest_activation(const qd_stream *stream, const qd_arch *arch);

/* Adds a solved problem to `linears`, the block's list of entries, one for each layer's use of a
 * linear. A pool's runs of experts must come in order. `strengths` may be NULL. */
void qd_report_add(json_t *linears, const qd_solver *solver, const qd_hessians *hessians,
                   const float *strengths, qd_aggregation aggregation);
