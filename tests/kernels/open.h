#pragma once

#include "kernels/backend.h"

enum { SKIPPED = 77 }; /* the exit status that test runners count as a skip */

/* Opens the first device of the module beside the program. With no device, it says why and exits
 * with SKIPPED. A missing module or a fault exits with 1. */
const qd_ops *open_backend(const char *kind);
