/* Checks a device against the CPU. */
#pragma once

#include "core/device/device.h"

/* Checks every operation and a whole training step against the CPU, printing a line for each. */
bool qd_selftest_run(const char *id);
/* The quick form, which a worker runs before it trusts a device. The CPU is trusted. */
bool qd_selftest_trust(qd_device *device, qd_error *err);
