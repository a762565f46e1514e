/* The cost model: what a job will take, from a rehearsal of it and a device's rates. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* Checks the job in `folder`, and returns {"estimate", "costs", "expected", "warnings"}: what users
 * are shown, what its worker tells the time left by, the counts that its result will have, and what
 * its inputs give cause to say. `device` is opened only if the cache lacks its rates. */
json_t *qd_job_estimate(const char *folder, const char *device, qd_error *err);
