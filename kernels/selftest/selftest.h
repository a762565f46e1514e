/* Checks a back end against another, operation by operation. */
#pragma once

#include "kernels/backend.h"

#include <stdio.h>

/* Both back ends are open, and may be the same one. `quick` leaves out the large shapes. Writes one
 * line per check to `log`, and returns whether all passed. */
bool qd_selftest_operations(const qd_ops *tested, const qd_ops *reference, bool quick, FILE *log);
