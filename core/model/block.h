/* A block: the layers that are loaded, calibrated and written together. That is one layer, or all
 * that share a pool of experts. */
#pragma once

#include "core/model/weights.h"

typedef struct {
    int32_t index;
    float *attention_norm, *mlp_norm, *qk_norms[2];
    qd_mat router; /* work; absent in a dense layer */
    float *router_bias;
    qd_linear *linears[QD_SITES]; /* NULL for a site that it lacks */
} qd_layer;

typedef struct {
    const qd_arch *arch;
    qd_arena arena; /* holds every other tensor */
    qd_layer *layers;
    int32_t layer_count;
    qd_linear *linears; /* each one once */
    int32_t linear_count;
    qd_arena dense; /* the linears' unquantized weights */
} qd_block;

typedef struct {
    int32_t first, count;
} qd_layer_range;

int32_t qd_block_count(const qd_arch *arch);
qd_layer_range qd_block_layers(const qd_arch *arch, int32_t index);

qd_block *qd_block_load(qd_device *device, const qd_weights *weights, int32_t index);
/* Readies a block to run forward many times, and for nothing else, if it then takes at most `room`
 * bytes. Returns what it takes, or 0 where that is too much. */
int64_t qd_block_settle(qd_block *block, int64_t room);
void qd_block_free(qd_block *block);

/* A module's one-dimensional tensor, such as a norm's "weight". */
float *qd_weights_vector(const qd_weights *weights, qd_arena *arena, const char *module,
                         const char *suffix, int64_t size);
/* A linear's dense weight, as work. */
qd_mat qd_weights_stack(const qd_weights *weights, qd_arena *arena, qd_shape shape);
