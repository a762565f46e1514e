/* What to make, and how. A method is a named choice of these values; docs/methods.md has the
 * mathematics. */
#pragma once

#include "core/model/block.h"

typedef struct {
    qd_grid weights;
    int32_t activation_bits; /* 0: not quantized */
} qd_scheme;

typedef enum { QD_NO_TRANSFORM, QD_LEARNED } qd_transform_kind;
typedef enum { QD_TEACHER_INPUT, QD_QUANTIZED_INPUT } qd_block_input;

typedef struct {
    int32_t epochs, batch;
    float rate, clip_rate, final_rate, decay;
    float smoothing;  /* a scale starts at wmax^smoothing / xmax^(1 - smoothing) */
    float clip_start; /* a logit */
} qd_training;

typedef struct {
    qd_scheme scheme;
    qd_transform_kind transform;
    qd_block_input block_input;
    qd_training training;
    uint64_t seed;
} qd_recipe;

/* Everything random is keyed by the seed and one of these. */
typedef enum { QD_SEED_PROBE, QD_SEED_TRANSFORMS, QD_SEED_ORDER, QD_SEED_DECODING } qd_seed_use;

/* A linear that is being quantized. The quantizer of its input is linear->input. */
typedef struct {
    qd_linear *linear;
    qd_quantizer quantizer;
    float *input_absmax; /* per column, over the teacher's inputs; for learned transforms */
} qd_target;

typedef struct {
    qd_block *block;
    qd_target *items;
    int32_t count;
} qd_targets;

/* The block's linears that the scheme quantizes, each with its weight grid. Free `items`. */
qd_targets qd_targets_of(qd_block *block, const qd_scheme *scheme);
/* Turns on the rounding of their inputs, after which the block is no longer the teacher's. */
void qd_targets_round_inputs(qd_targets targets, const qd_scheme *scheme);

/* The largest of 128, 64 and 32 that divides every quantized width, or else 0 for whole rows. */
int32_t qd_scheme_default_group(const qd_arch *arch);
/* Refuses a group size or a transform that some width does not allow. */
bool qd_recipe_check(const qd_recipe *recipe, const qd_arch *arch, qd_error *err);
bool qd_recipe_needs_text(const qd_recipe *recipe);
