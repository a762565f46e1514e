/* When two inputs are the same, and when two jobs make the same weights. Names never count. */
#pragma once

#include "core/plan/job_options.h"

/* Of a record, or of one of a plan's inputs: its hash, and all that decides how its bytes are read.
 * An empty object for NULL. */
json_t *qd_identity_of(const json_t *input);
bool qd_same_input(const json_t *first, const json_t *second);

/* Hashes all that decides a quantize job's weights. `inputs` is the plan's. */
qd_digest qd_fingerprint(const qd_job_options *options, const json_t *inputs);
/* The hash of a JSON object or array, whatever the order of its members. */
qd_digest qd_digest_of(const json_t *value);
