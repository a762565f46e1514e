/* Whether the host has an NVIDIA GPU, told without CUDA, for when CUDA finds none. */
#pragma once

#include <stdbool.h>

/* False also where every GPU is kept from this process on purpose. Otherwise *hint is what the host
 * shows to be amiss, or NULL. /dev and /sys are looked for under QUANTD_SYSTEM_ROOT, if set. */
bool qd_host_has_gpu(const char **hint);
