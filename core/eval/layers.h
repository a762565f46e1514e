/* Where in a model the error arises. */
#pragma once

#include "core/model/model.h"

/* For each block, {"error", "own_error"}: |quantized - teacher|^2 / |teacher|^2 at its output, with
 * the quantized block fed by the quantized blocks before it, and fed by the teacher. Blocks with
 * experts add "expert_tokens", by layer and expert. Runs the first of `sequences`, and as many more
 * as fit `tokens` and one pass. */
json_t *qd_layer_errors(qd_model *teacher, qd_model *quantized, const qd_sequences *sequences,
                        int32_t tokens);

/* GPTQ's "error" or "signal" in one entry of a layer's "linears", over all its tokens. */
double qd_linear_total(const json_t *linear, const char *key);
