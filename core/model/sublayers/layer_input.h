/* Gemma 4's per-layer embeddings. Each token enters the model with a short vector for every layer,
 * which the state carries. A layer gates its own by x, and projects it onto the state. */
#pragma once

#include "core/model/builder.h"
#include "core/model/weights.h"

/* Adds the tensors that make all layers' vectors, outside any layer. */
void qd_add_layer_inputs(qd_builder *b, int32_t size);
qd_sublayer *qd_add_layer_input(qd_builder *b);

/* Writes the vectors into a state whose x is the tokens' embeddings. `tokens` is on the host. */
void qd_embed_layer_inputs(qd_device *device, const qd_weights *weights, qd_mat state,
                           const int32_t *tokens);
