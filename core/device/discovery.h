/* This machine's devices. These load back ends, so the daemon runs them in another process. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* [{"id": "cpu" or "cuda:N", "name", "memory_bytes"}], with a "reason" in each that cannot be used.
 * GPUs that CUDA cannot even count are one such entry, "cuda". No device is opened. */
json_t *qd_devices_discover(void);
/* {"free_bytes"}: what other programs leave of a device's memory just now. `fault` is called if the
 * device does not open, and must not return. */
json_t *qd_device_free_memory(const char *id,
                              void (*fault)(bool out_of_memory, const char *message),
                              qd_error *err);
