/* The tensors that llama.cpp wants in another form than the checkpoint's. None is quantized, and
 * each is converted whole, on the host.
 *
 * - QD_NEGATED_EXP: -exp(x), for the delta rule's rates.
 * - QD_KEYS_AND_VALUES: two tensors, each with a matrix for every head. The first has the rows that
 *   make the head's keys, transposed, and the second those that make its values. */
#pragma once

#include "core/export/gguf/tensors.h"

/* Each fills its share of the first array from the second. */
void qd_gguf_to_form(float *stored, const float *source, const qd_gguf_tensor *t);
void qd_gguf_from_form(float *source, const float *stored, const qd_gguf_tensor *t);
