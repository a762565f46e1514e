/* Verifying a data folder. It changes nothing, so a daemon may be running on it. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* Returns {"files", "bytes", "faults": [sentences]}. */
json_t *qd_store_check(const char *folder, qd_error *err);
