/* A job's `overrides`: globs on the names of modules, each with a scheme. The first match wins. */
#pragma once

#include "core/plan/job_options.h"

/* What can be told without the model. */
bool qd_overrides_check_form(const qd_job_options *options, qd_error *err);
/* The rest are for overrides that have passed that. */

/* The first of ggml's types that they name, or NULL. */
const qd_grid_type *qd_overrides_ggml_type(const qd_job_options *options);
/* Refuses a glob that does nothing, and experts of one pool that would differ. */
bool qd_overrides_check_matches(const qd_job_options *options, const qd_arch *arch, qd_error *err);

/* Whether one decides a part's grid. If so it fills `scheme`, whose weights have no type for
 * "none". `type` is the checkpoint's. */
bool qd_override_of(qd_scheme *scheme, const qd_job_options *options, const qd_arch *arch,
                    qd_type type, const qd_tensor_spec *spec, int32_t part);
/* Refuses overrides that leave the parts of a stack unlike in whether they are quantized, or in
 * their input's grid. It applies them all in any case. */
bool qd_overrides_apply(qd_assignment *assignment, const qd_job_options *options,
                        const qd_arch *arch, qd_type type, qd_error *err);
