/* Gated DeltaNet (arXiv:2412.06464), as Qwen3.5 has it. Queries, keys and values pass a short
 * convolution, and then a recurrence whose state stands in for a cache. Its output is normed and
 * gated. The sizes are arch->delta's. */
#pragma once

#include "core/model/builder.h"

qd_sublayer *qd_add_delta_net(qd_builder *b, qd_residual_config residual);
