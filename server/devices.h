/* Which devices the daemon works on. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* Asks `quantd devices`, and returns those of them that a --device value names. */
json_t *qd_devices_choose(const char *wanted, qd_error *err);
