/* Opens a job's models. */
#pragma once

#include "core/checkpoint/origin.h"
#include "core/worker/worker.h"

/* Opens a checkpoint, with the job's adapter and family, or an artifact. The first model that is
 * opened gives the job its tokenizer. */
qd_weights *qd_worker_open_model(qd_worker *w, const char *role);
qd_weights *qd_worker_open_artifact(qd_worker *w, const char *folder);
/* That checkpoint. Its strings are the worker's. */
qd_origin qd_worker_origin(const qd_worker *w);
/* Some diffusion models name their mask only in the tokenizer. */
bool qd_find_mask_token(qd_arch *arch, qd_tokenizer *tokenizer, qd_error *err);

/* The options that the artifact in `folder` was made with. Free them whether or not this succeeds.
 */
bool qd_artifact_options(qd_job_options *options, const char *folder, qd_error *err);
