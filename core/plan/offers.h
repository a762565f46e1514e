/* The grids that a budget chooses among, and what each is taken to cost. */
#pragma once

#include "core/plan/job_options.h"

enum { QD_MAX_GRIDS = 32 };

/* All of them, each integer width with every group that the job leaves open. `type` is the
 * checkpoint's. Returns how many there are. */
int32_t qd_offers_of(qd_typed_grid out[QD_MAX_GRIDS], const qd_job_options *options,
                     const qd_arch *arch, qd_type type);
/* Whether an offer's price is measured. Those of larger groups follow from it. */
bool qd_offer_is_measured(const qd_job_options *options, qd_typed_grid offer);

/* What rounding one part onto a grid adds to the output's KL, by `prices` (core/quant/prices.h).
 * NaN if they do not say. */
double qd_measured_price(const qd_job_options *options, const json_t *prices,
                         const qd_tensor_spec *spec, int32_t part, qd_typed_grid grid);
/* A stand-in, whose values mean something only beside each other. */
double qd_guessed_price(const qd_arch *arch, const qd_tensor_spec *spec, int32_t part,
                        qd_typed_grid grid);
