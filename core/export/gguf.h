/* GGUF files, for llama.cpp. An artifact holds one, beside the source's config and side files. */
#pragma once

#include "core/checkpoint/checkpoint.h"
#include "core/quant/assignment.h"

#define QD_GGUF_FILE "model.gguf"

/* NULL if llama.cpp can run this architecture, or else why not, to follow "GGUF cannot hold this:".
 */
const char *qd_gguf_objection(const qd_arch *arch);
/* The same of how its fused projections are quantized. */
const char *qd_gguf_parts_objection(const qd_arch *arch, const qd_assignment *assignment);
/* Whether a part is in the same tensor of the file as the one before it. */
bool qd_gguf_part_is_fused(const qd_tensor_spec *spec, int32_t part);

/* The objections that need the checkpoint itself: to its biases, and to the folder's tokenizer.
 * Adds a sentence to `warnings` for each thing that the file will lack. */
bool qd_gguf_check(const char *folder, const qd_weights *model, json_t *warnings, qd_error *err);

/* What one of ggml's types takes. */
double qd_gguf_bits_per_weight(const qd_grid_type *type);

/* Writes FOLDER/model.gguf from a quantized model. The folder
 * already has the config and the tokenizer's files. */
bool qd_gguf_write(const char *folder, qd_device *device, const qd_checkpoint *model,
                   const qd_assignment *assignment, qd_error *err);

/* Reads that file back, under the checkpoint's own tensor names. */
qd_weights *qd_gguf_open(const char *folder, qd_error *err);
