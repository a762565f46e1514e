/* Safetensors files: a little-endian u64, that many bytes of JSON giving each tensor's dtype,
 * shape and byte range, then the tensors' bytes with no gaps. */
#pragma once

#include <jansson.h>

#include "core/base/file.h"

enum { QD_MAX_RANK = 5 };

typedef struct {
    const char *name, *dtype; /* dtype as the file spells it, such as "BF16" */
    int rank;
    int64_t shape[QD_MAX_RANK];
    const void *bytes; /* NULL where it has either of the last two, and can only be read */
    size_t size;
    struct qd_merge *merge;
    const struct qd_coding *coding;
} qd_tensor;

/* For mapped tensors; false for a coded one. */
bool qd_tensors_equal(const qd_tensor *a, const qd_tensor *b);

/* In bytes; 0 if it is not known. */
size_t qd_dtype_size(const char *dtype);

/* The tensors of any number of files, mapped. Start it zeroed. */
typedef struct {
    qd_tensor *items;
    size_t count, capacity;
    json_t *index;   /* name -> place in `items` */
    json_t *headers; /* each file's "__metadata__", and its tensors' names with null */
    qd_mapping *files;
    size_t file_capacity;
    size_t header_bytes, header_values; /* of all the files */
    bool in_memory; /* they are not mapped after all, so evicting them would wipe them */
} qd_tensors;

bool qd_tensors_add_file(qd_tensors *tensors, const char *path, qd_error *err);

bool qd_folder_has(const char *folder, const char *name);
/* A model's own files, as an object's keys: model.safetensors, or the shards of its index. */
json_t *qd_weight_files(const char *folder, qd_error *err);
bool qd_tensors_add_files(qd_tensors *tensors, const char *folder, json_t *files, qd_error *err);
/* Both of those. */
bool qd_tensors_add_folder(qd_tensors *tensors, const char *folder, qd_error *err);

const qd_tensor *qd_tensors_find(const qd_tensors *tensors, const char *name);
/* Adds a tensor under a copy of this name, or replaces the one that has it. Its bytes are borrowed.
 * This and the next may move the others. */
qd_tensor *qd_tensors_put(qd_tensors *tensors, const char *name, qd_tensor tensor);
/* The tensor must be there. */
void qd_tensors_remove(qd_tensors *tensors, const char *name);
void qd_tensors_close(qd_tensors *tensors);

/* Takes `size` from the dtype and shape. `metadata` is an object of strings. */
bool qd_safetensors_write(const char *path, const qd_tensor *tensors, size_t count,
                          json_t *metadata, qd_error *err);
