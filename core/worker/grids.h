#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/worker/worker.h"

/* The job's assignment. It is resolved from `options` once, and read from the job's folder ever
 * after. The caller frees it. NULL on failure. */
qd_assignment *qd_worker_assignment(qd_worker *w, const qd_job_options *options,
                                    const qd_checkpoint *source);
