/* The log: one dated line per event, on standard error. Safe from any thread. */
#pragma once

#include "core/base/error.h"

void qd_log(const char *format, ...) QD_PRINTF(1, 2);
