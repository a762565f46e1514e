/* Loads the back ends, which are modules beside the program. Only workers load them, so the daemon
 * stays small and one program runs with or without a GPU. */
#pragma once

#include "kernels/backend.h"

/* `kind` is "cpu", which takes the widest vector code that the processor has, or "cuda".
 * On failure returns NULL and sets *why. */
const qd_ops *qd_backend_load(const char *kind, const char **why);
