/* Which devices the daemon works on, and why it leaves others. Each GPU is opened in a child. */
#pragma once

#include "server/executors/executor.h"

/* Those that a --device value names: [{id, name, memory_bytes}]. They include GPUs that do not open
 * just now, which may later. A cluster counts as one device, "cuda" or "cpu", of unknown memory.
 * Call it before any thread starts. */
json_t *qd_devices_choose(const qd_executor *executor, const char *wanted, qd_error *err);

/* A copy, with "free_bytes" as they are now, or with a "reason" if the device does not open. */
json_t *qd_device_probe(const json_t *device);

/* [{id, name, memory_bytes, reason}]: those that are unfit, and those whose last probe failed. */
json_t *qd_devices_unavailable(void);

/* As qd_devices_discover, with a "reason" also in each GPU of `wanted` that does not open just now.
 */
json_t *qd_devices_report(const char *wanted);

/* For a command that works on one device: makes "auto" or "cuda" the GPU with the most free memory,
 * and leaves other names as they are. The caller frees it. */
char *qd_device_resolve(const char *wanted, qd_error *err);
