/* Turns a target's weight into packed codes. */
#pragma once

#include "core/quant/recipe.h"

void qd_round_nearest(qd_block *block, const qd_target *target);
