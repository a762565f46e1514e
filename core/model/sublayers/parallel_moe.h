/* Gemma 4's experts, which run beside a whole MLP. The MLP, the experts and the router each norm x
 * for themselves, and both outputs are normed before they are added. */
#pragma once

#include "core/model/sublayers/moe.h"

qd_sublayer *qd_add_parallel_moe(qd_builder *b, qd_mlp_config mlp);
