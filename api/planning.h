/* Planning a request against what is in the store. */
#pragma once

#include "api/api.h"

/* qd_job_plan's plan, with its estimate where a device will run it. It reads the inputs, so do not
 * hold the store's lock. */
json_t *qd_plan_request(const qd_api_config *config, const json_t *request, qd_error *err);
