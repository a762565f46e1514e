/* A file's keys: those that llama.cpp builds a model and its tokenizer from, and its credits. */
#pragma once

#include "core/export/gguf.h"
#include "core/export/gguf/container.h"

void qd_gguf_describe_model(qd_gguf_header *header, const qd_arch *arch);

/* Reads the folder's tokenizer, and refuses one that llama.cpp cannot reproduce. `warnings` may be
 * NULL. Sets *strips if the file's name must have the dialect's `rstrip_name`. */
bool qd_gguf_describe_vocabulary(qd_gguf_header *header, const qd_arch *arch, const char *folder,
                                 bool *strips, json_t *warnings, qd_error *err);

/* The name, licence, base models and defaults for sampling. `needed_word` may be NULL. */
bool qd_gguf_describe_source(qd_gguf_header *header, const qd_arch *arch,
                             const qd_gguf_options *options, const char *needed_word,
                             qd_error *err);
