/* Which devices the daemon works on. */
#pragma once

#include "server/executors/executor.h"

/* Those that a --device value names: [{id, name, memory_bytes}]. A cluster counts as one device,
 * "cuda" or "cpu", of unknown memory. Call it before any thread starts. */
json_t *qd_devices_choose(const qd_executor *executor, const char *wanted, qd_error *err);

/* A copy, with "free_bytes" as they are now. */
json_t *qd_device_with_free_bytes(const json_t *device);
