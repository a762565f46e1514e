/* Takes the mean out of each input before it is rounded, and puts its product into the bias. The
 * function stays the same, but the grids of both sides then span only what varies. */
#pragma once

#include "core/quant/recipe.h"
#include "core/quant/stream.h"

/* For the targets that are not routed, from the first of the stream's samples. */
void qd_centre_inputs(qd_targets targets, const qd_stream *stream);
