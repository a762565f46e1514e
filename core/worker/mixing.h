/* The text that a job calibrates or probes on: its corpus and the built-in text, in the shares that
 * `mix_in` sets. Both put the tokens from each source in the job's result. */
#pragma once

#include "core/worker/worker.h"

/* Returns how many of each sample's tokens are there, or NULL on failure. The caller frees that.
 * The rest are for qd_worker_finish_samples to write. */
int32_t *qd_worker_mix_samples(qd_worker *w, qd_sequences *samples, const qd_arch *arch);
bool qd_worker_mix_prompts(qd_worker *w, qd_sequences *prompts, const qd_arch *arch);
