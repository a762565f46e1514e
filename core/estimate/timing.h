/* Times a device's operations, so that a faster kernel changes the estimates by itself. */
#pragma once

#include "core/device/device.h"

/* Times each task on matrices of this width, which becomes the prices' wide one. The wide one so
 * far becomes the narrow one. Returns the seconds that one round of them all took. */
double qd_time_tasks(qd_price prices[QD_TASKS], qd_device *device, int32_t width);
