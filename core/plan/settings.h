/* From resolved options to the structs that the numerical code takes. */
#pragma once

#include "core/export/format.h"
#include "core/plan/job_options.h"

/* The most preferred one, until planning has chosen. */
const qd_artifact_format *qd_artifact_format_of(const qd_job_options *options);
/* These are for a quantize job's options. `type` is the checkpoint's, which scales are stored in.
 */
qd_scheme qd_scheme_of(const qd_job_options *options, qd_type type);
qd_assignment *qd_assignment_of(const qd_job_options *options, const qd_arch *arch, qd_type type);
qd_recipe qd_recipe_of(const qd_job_options *options, const qd_assignment *assignment);

/* `section` is one of the options' own. */
qd_decoding qd_decoding_of(const qd_job_options *options, const qd_text_options *section);
qd_probing qd_probing_of(const qd_job_options *options);
/* How the family is usually decoded. */
qd_policy qd_usual_policy(const qd_family *family);
