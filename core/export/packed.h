/* A packed linear as safetensors tensors, both ways. The layouts are compressed-tensors' own, and
 * docs/artifacts.md gives their bytes. */
#pragma once

#include "core/checkpoint/checkpoint.h"

/* Tensors that own their names and bytes. Start it zeroed. */
typedef struct {
    qd_tensor *items;
    size_t count, capacity;
} qd_tensor_list;

/* Returns its bytes, zeroed. `rows` is 0 for a vector. */
void *qd_tensor_list_add(qd_tensor_list *list, const char *name, const char *dtype, int64_t rows,
                         int64_t cols);
void qd_tensor_list_free(qd_tensor_list *list);

/* compressed-tensors' name for how weights and activations on these grids are stored. */
const char *qd_layout_name(const qd_grid_type *weights, qd_grid activations);

/* Adds the tensors of one band's modules, and returns its entry for the shard's metadata. */
json_t *qd_packed_store(qd_tensor_list *list, qd_device *device, const qd_linear *linear,
                        const qd_band *band);
/* Adds the band that has that entry. The first also fills `input`. */
void qd_packed_restore(qd_linear *linear, qd_arena *arena, const qd_tensors *stored,
                       const json_t *entry);
/* Fills the band of a group of a pool that was restored so. */
void qd_packed_restore_group(const qd_linear *group, qd_device *device, const qd_tensors *stored);
