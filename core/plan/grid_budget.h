/* From a quantize job's options to each tensor's grid. A job with a budget, which is a number of
 * bytes or a name such as Q4_K_M, gets the grids with the lowest total price that fit it.
 *
 * `arch` and `type` are the checkpoint's. The caller frees an assignment. */
#pragma once

#include "core/checkpoint/origin.h"
#include "core/plan/offers.h"

/* Refuses overrides that split a stack. The functions below take options that have passed this. */
bool qd_check_overridden_stacks(const qd_job_options *options, const qd_arch *arch, qd_error *err);

/* All that the config alone decides. A budget needs the checkpoint's files, so here it has just the
 * smallest grids that it would willingly take, which are enough to plan with. */
qd_assignment *qd_assignment_of(const qd_job_options *options, const qd_arch *arch, qd_type type);
/* The final one, for any job. Without `prices` (core/quant/prices.h) a budget goes by a rule of
 * thumb. Fails if it is too small, which does not depend on the prices. */
qd_assignment *qd_priced_assignment(const qd_job_options *options, const qd_checkpoint *source,
                                    qd_origin origin, const json_t *prices, qd_error *err);

/* That of the artifact in `folder`, whose request `options` are. NULL on failure. */
qd_assignment *qd_artifact_assignment(const qd_job_options *options, const char *folder,
                                      const qd_arch *arch, qd_type type, qd_error *err);

/* Whether a budget chooses the grid of any part of a tensor, which so needs prices. */
bool qd_budget_chooses(const qd_job_options *options, const qd_arch *arch,
                       const qd_tensor_spec *spec);
/* The grids that need prices, one of each type. There are none if nothing is left to choose. */
int32_t qd_grids_on_offer(qd_typed_grid out[QD_MAX_GRIDS], const qd_job_options *options,
                          const qd_arch *arch, qd_type type);
