/* The jobs that turn a request into an artifact on the server. As a rule that is one `quantize`
 * job. If an earlier one has made the same weights, its artifact is taken, and only what differs is
 * done: by an `evaluate` job, a `publish` job, or both. */
#pragma once

#include "server/client/inputs.h"

/* Jobs that have ended, in whatever state. Each is NULL if it was not needed or not reached. */
typedef struct {
    json_t *job; /* the `quantize` job */
    json_t *evaluation, *publication;
} qd_making;

/* The inputs must be on the server. A missed gate is no failure here. Even after a failure, `job`
 * may have an artifact. `afresh` passes over those of earlier jobs. Start `making` zeroed. */
bool qd_making_run(qd_making *making, qd_inputs *inputs, bool afresh, qd_error *err);
void qd_making_free(qd_making *making);
