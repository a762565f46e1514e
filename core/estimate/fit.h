/* Refuses a job that no amount of working in pieces would fit. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* Whether a plan, with what qd_job_estimate adds, can run within its memory_limit on a device with
 * so much memory. The error names what to change. A plan without an estimate passes. */
bool qd_job_fits(const json_t *plan, int64_t device_bytes, qd_error *err);
