/* From resolved options to the structs that the numerical code takes. */
#pragma once

#include "core/export/format.h"
#include "core/plan/job_options.h"

/* The most preferred one, until planning has chosen. */
const qd_artifact_format *qd_artifact_format_of(const qd_job_options *options);

/* These are for a quantize job's options. `type` is the checkpoint's, which scales are stored in.
 */

/* Whether it has target_bytes, or a name that stands for a size. grid_budget.h spends it. */
bool qd_has_budget(const qd_job_options *options);
/* Its weights have no type for a budget, or for a float such as BF16. */
qd_scheme qd_scheme_of(const qd_job_options *options, qd_type type);

enum { QD_SMALLEST_GROUP = 32, QD_LARGEST_GROUP = 128 }; /* of those that quantd chooses */

/* Whether a group divides a tensor's width, and each GPU's share of that. */
bool qd_group_fits(const qd_job_options *options, const qd_tensor_spec *spec, int32_t group);
/* 0 if none fits. */
int32_t qd_largest_group(const qd_job_options *options, const qd_tensor_spec *spec);

qd_recipe qd_recipe_of(const qd_job_options *options, const qd_assignment *assignment);

/* `section` is one of the options' own. */
qd_decoding qd_decoding_of(const qd_job_options *options, const qd_text_options *section);
qd_probing qd_probing_of(const qd_job_options *options);
