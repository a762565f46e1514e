/* Tensors that the forward pass never touches, such as a vision tower's or a value head's. They go
 * into the artifact unchanged. */
#pragma once

#include "core/checkpoint/checkpoint.h"

/* Adds a folder's side files: its safetensors that hold neither a model nor an adapter.
 * `weight_files` is qd_weight_files' answer, or NULL. */
bool qd_carried_find(qd_checkpoint *source, const char *folder, const json_t *weight_files,
                     qd_error *err);
/* Completes `carried` with the unused tensors, and adds the warning that names them all. */
void qd_carried_list(qd_checkpoint *source);

/* The first of them that is a trained weight and no mere buffer, or NULL. */
const char *qd_carried_weight(const qd_checkpoint *source);

/* The file that the unused tensors go into: extra.safetensors, unless a side file has that name.
 * The caller frees it. */
char *qd_carried_file(const qd_checkpoint *source);
/* Writes that file into an artifact's folder, and side files under their own names. */
bool qd_checkpoint_carry(const qd_checkpoint *source, const char *to_folder, qd_error *err);
