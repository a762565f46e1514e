/* All that a model's files hold, but for the tensors' bytes. */
#pragma once

#include "core/export/gguf.h"
#include "core/export/gguf/tensors.h"

typedef struct {
    const char *name;
    const qd_gguf_type *type;
    const qd_gguf_tensor *tensor; /* or else */
    const qd_gguf_vector *vector;
} qd_gguf_entry;

/* Its entries point into it, so it cannot be moved. */
typedef struct {
    qd_gguf_entry *items; /* in the files' order. All are F32, for the writer to change */
    size_t count;
    qd_gguf_tensors tensors;
    qd_gguf_vector rope;
} qd_gguf_entries;

void qd_gguf_entries_of(qd_gguf_entries *entries, const qd_weights *model);
void qd_gguf_entries_free(qd_gguf_entries *entries);

size_t qd_gguf_entry_size(const qd_gguf_entry *entry);
void qd_gguf_add_entry(qd_gguf_header *header, const qd_gguf_entry *entry);

/* Every key but a split's. */
bool qd_gguf_describe(qd_gguf_header *header, const qd_arch *arch, const qd_gguf_options *options,
                      int32_t file_type, qd_error *err);

static inline size_t qd_gguf_file_limit(const qd_gguf_options *options) {
    return (size_t)(options->split_bytes ? options->split_bytes : QD_GGUF_SPLIT_BYTES);
}
