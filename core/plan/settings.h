/* From resolved options to the structs that the numerical code takes. */
#pragma once

#include "core/export/format.h"
#include "core/plan/job_options.h"

/* The most preferred one, until planning has chosen. */
qd_format_kind qd_artifact_format_of(const qd_job_options *options);
/* Both are for a quantize job's options. `type` is the checkpoint's, which scales are stored in. */
qd_scheme qd_scheme_of(const qd_job_options *options, qd_type type);
qd_recipe qd_recipe_of(const qd_job_options *options, qd_type type);
/* All the options that qd_scheme_of reads, to stand for a scheme in a cache's key. */
json_t *qd_scheme_key(const qd_job_options *options);

/* `section` is one of the options' own. */
qd_decoding qd_decoding_of(const qd_job_options *options, const qd_text_options *section);
qd_probing qd_probing_of(const qd_job_options *options);
/* How the family is usually decoded. */
qd_policy qd_usual_policy(const qd_family *family);
