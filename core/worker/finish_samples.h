/* Has the model write the rest of its calibration samples. */
#pragma once

#include "core/worker/worker.h"

/* `given` is from qd_worker_mix_samples. What is written is kept for other jobs. */
bool qd_worker_finish_samples(qd_worker *w, qd_sequences *samples, const int32_t *given,
                              const qd_weights *teacher);
