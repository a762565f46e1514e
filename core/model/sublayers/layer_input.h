/* Gemma 4's per-layer embeddings. Each token enters the model with a short vector for every layer,
 * which the state carries. A layer gates its own by x, and projects it onto the state. */
#pragma once

#include "core/model/builder.h"

/* Adds the tensors that make all layers' vectors, outside any layer. */
void qd_add_layer_inputs(qd_builder *b, int32_t size);
qd_sublayer *qd_add_layer_input(qd_builder *b);
