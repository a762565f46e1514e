/* GGUF files, for llama.cpp. An artifact holds one, beside the source's config and side files. */
#pragma once

#include "core/model/checkpoint.h"
#include "core/quant/recipe.h"

#define QD_GGUF_FILE "model.gguf"

/* NULL if llama.cpp can run this architecture, or else why not, to follow "GGUF cannot hold this:".
 */
const char *qd_gguf_objection(const qd_arch *arch);

/* The objections that need the checkpoint itself: to its biases, and to the folder's tokenizer.
 * Adds a sentence to `warnings` for each thing that the file will lack. */
bool qd_gguf_check(const char *folder, const qd_weights *model, json_t *warnings, qd_error *err);

/* What its block for a grid takes. */
double qd_gguf_bits_per_weight(qd_grid grid);

/* Writes FOLDER/model.gguf from a quantized model, whose grids are those of format.c. The folder
 * already has the config and the tokenizer's files. */
bool qd_gguf_write(const char *folder, qd_device *device, const qd_checkpoint *model,
                   const qd_scheme *scheme, qd_error *err);

/* Reads that file back, under the checkpoint's own tensor names. */
qd_weights *qd_gguf_open(const char *folder, qd_error *err);
