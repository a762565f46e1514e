/* A block's tensors on a device. */
#pragma once

#include "core/model/linear.h"

typedef struct {
    const qd_arch *arch;
    const qd_block_spec *spec;
    qd_arena arena; /* holds every other tensor */
    /* For each of its tensors that is no linear. A norm's is its gain, and a router's is work. */
    qd_mat *tensors;
    bool *edited;
    qd_linear *linears; /* each one once */
    int32_t linear_count;
    qd_arena dense;    /* the linears' unquantized weights */
    qd_weights *owned; /* optional: what it was read from, to be closed with it */
} qd_block;

/* With room for its tensors, and none of them. */
qd_block *qd_block_new(qd_device *device, const qd_arch *arch, const qd_block_spec *spec);
/* With its pools of experts away: they are read from `weights`, which it borrows, as they run. */
qd_block *qd_block_open(qd_device *device, const qd_weights *weights, int32_t index);
/* Brings them onto the device. */
void qd_block_hold(qd_block *block);
/* Opens it, and holds its pools unless the budget has them in groups. */
qd_block *qd_block_load(qd_device *device, const qd_weights *weights, int32_t index);
/* Readies a block to run forward many times, and for nothing else, if it then takes at most `room`
 * bytes. Pools that do not fit stay away. Returns what it takes, or 0 where that is too much. */
int64_t qd_block_settle(qd_block *block, int64_t room);
void qd_block_free(qd_block *block);

const qd_linear *qd_block_linear(const qd_block *block, const qd_tensor_spec *spec);
qd_mat qd_block_tensor(const qd_block *block, const qd_tensor_spec *spec);
/* The same, for a step to change. The artifact then gets it from the block, not from the source. */
qd_mat qd_block_edit(qd_block *block, const qd_tensor_spec *spec);

static inline const float *qd_block_gain(const qd_block *block, const qd_tensor_spec *norm) {
    return qd_block_tensor(block, norm).data;
}

/* A tensor of any kind, as a block holds it. A linear's is its dense weight, as work. */
qd_mat qd_weights_load(const qd_weights *weights, qd_arena *arena, const qd_tensor_spec *spec);
