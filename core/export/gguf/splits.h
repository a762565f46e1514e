/* A large file is split as llama-gguf-split does it: between tensors, with all the keys in the
 * first split and three in each that place it. */
#pragma once

#include "core/export/gguf/container.h"
#include "core/model/tensor_spec.h"

/* The most that a split takes beside its tensors, their records and the model's keys. */
enum { QD_GGUF_SPLIT_HEADER = 160 };

/* One file of one is model.gguf. */
qd_name qd_gguf_file_name(int32_t index, int32_t count);
/* How many files the folder's model has. 1 if it has none. */
int32_t qd_gguf_file_count(const char *folder);

void qd_gguf_describe_split(qd_gguf_header *header, int32_t index, int32_t count, size_t tensors);
