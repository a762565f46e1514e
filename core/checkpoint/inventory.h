/* Sorts the tensors of a user's files: the model's own, under their plain names; those that the
 * forward pass never touches; and those that would change the arithmetic, which are refused. */
#pragma once

#include "core/checkpoint/checkpoint.h"

/* Fills `tensors` and `unused` from `stored`, and leaves a tied head out. */
bool qd_inventory_take(qd_checkpoint *checkpoint, qd_error *err);

/* Adds a tensor that the model has no place for to `unused`, or refuses it. */
bool qd_inventory_set_aside(qd_checkpoint *checkpoint, const char *name, const qd_tensor *tensor,
                            qd_error *err);

/* A name without what torch.compile, FSDP and checkpointing put into it. The caller frees it. */
char *qd_name_unwrapped(const char *name);
/* That, in the family's spelling. The caller frees it. */
char *qd_name_plain(const qd_arch *arch, const char *name);

/* Whether it is something that a model computes for itself, such as RoPE's frequencies. */
bool qd_name_is_buffer(const char *name);
bool qd_name_ends(const char *name, const char *end);
/* Takes a component, such as "base_layer.", out of a name wherever it stands. */
void qd_name_drop(char *name, const char *component);

/* transformers 5 fuses a layer's experts into two tensors of experts x rows x cols, the first with
 * each expert's gate above its up. For the module that holds them, this gives either linear, and
 * for any other NULL. */
const qd_tensor_spec *qd_fused_linear(const qd_arch *arch, const char *plain_module, bool down);

/* "[2, 3]". The caller frees it. */
char *qd_shape_text(const qd_tensor *tensor);
