/* The `probe` job, and the decoding that `quantize` starts with. */
#pragma once

#include "core/worker/worker.h"

bool qd_run_probe(qd_worker *w);

/* Probes, or takes the prior that the job names, and publishes it. Returns it, borrowed. */
json_t *qd_worker_prior(qd_worker *w, const qd_weights *teacher);
/* Appends the teacher's own decoding states. Returns their frontier weights, or NULL on failure. */
float *qd_worker_decode_states(qd_worker *w, qd_sequences *states, const qd_weights *teacher);

/* The work of those two, on prompts that are already read. */
json_t *qd_worker_probe(qd_worker *w, const qd_weights *teacher, const qd_sequences *prompts);
float *qd_worker_states_of(qd_worker *w, qd_sequences *states, const qd_weights *teacher,
                           const qd_sequences *prompts);
