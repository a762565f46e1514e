/* Loads the back ends, which are modules beside the program. Only workers load them, so the daemon
 * stays small and one program runs with or without a GPU. */
#pragma once

#include "kernels/backend.h"

/* `kind` is one of these. On failure returns NULL and sets *why.
 *
 *   cuda
 *   cpu           the quickest path that the processor has, or the one that QUANTD_CPU names
 *   cpu-exact     the same, or the next where that would round in attention and transforms
 *   cpu-portable  the plainest, which the self-test takes as its reference */
const qd_ops *qd_backend_load(const char *kind, const char **why);
