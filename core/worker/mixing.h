/* The text that a job calibrates or probes on: its corpus and the built-in text, in the shares that
 * `mix_in` sets. Both put the tokens from each source in the job's result. */
#pragma once

#include "core/worker/finish_samples.h"

/* `gaps` gets the parts of the samples that the model is still to write. */
bool qd_worker_mix_samples(qd_worker *w, qd_sequences *samples, qd_gaps *gaps, const qd_arch *arch);
bool qd_worker_mix_prompts(qd_worker *w, qd_sequences *prompts, const qd_arch *arch);
