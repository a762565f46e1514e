/* What planning needs to know of the runtimes that load compressed-tensors. */
#pragma once

#include "core/export/format.h"

/* transformers fuses the experts of its own families as it loads them, and then leaves out w8a8's
 * scales and nvfp4's global scales. For some families it cannot fuse them at all. */
bool qd_transformers_misreads(const qd_arch *arch, const qd_assignment *assignment);
/* The numbers of GPUs, up to 16, that its heads, groups and vocabulary can be divided among. */
json_t *qd_tensor_parallel_sizes(const qd_arch *arch, const qd_assignment *assignment);
