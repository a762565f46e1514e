/* The keys that llama.cpp builds a model and its tokenizer from. */
#pragma once

#include "core/export/gguf/container.h"
#include "core/model/arch.h"

void qd_gguf_describe_model(qd_gguf_header *header, const qd_arch *arch);

/* Reads the folder's tokenizer, and refuses one that llama.cpp cannot reproduce. `warnings` may be
 * NULL. */
bool qd_gguf_describe_vocabulary(qd_gguf_header *header, const qd_arch *arch, const char *folder,
                                 json_t *warnings, qd_error *err);
