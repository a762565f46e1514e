/* What planning needs to know of the format gguf. */
#pragma once

#include "core/export/format.h"
#include "core/export/gguf.h"

/* Whether a name stands for a size, which any types may fill. The others are floats, and the types
 * with blocks of 32, which people choose for their kernels. False for NULL. */
bool qd_gguf_preset_is_budget(const qd_gguf_preset *preset);
/* The preset's name for a float, or else `source_type`'s: what a matrix with no grid is kept as. */
const char *qd_gguf_float_type(const json_t *request, qd_type source_type);
/* How often a file has a tensor: some families need a head even where it is the embedding. */
int32_t qd_gguf_copies(const qd_arch *arch, const qd_tensor_spec *spec);
