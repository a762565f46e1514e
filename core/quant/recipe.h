/* What to make, and how. A method is a named choice of these values; docs/methods.md has the
 * mathematics. */
#pragma once

#include "core/model/block.h"

typedef struct {
    qd_grid weights;
    qd_grid
        activations;  /* symmetric, with one scale per token; no bits if they are not quantized */
    qd_grid fallback; /* for widths that nested weights do not divide */
    bool experts_only;
    int32_t always_on_bits; /* of always-on experts' weights; 0: as the rest */
} qd_scheme;

typedef enum { QD_NO_TRANSFORM, QD_LEARNED, QD_HADAMARD } qd_transform_kind;
typedef enum { QD_TEACHER_INPUT, QD_QUANTIZED_INPUT } qd_block_input;

typedef struct {
    int32_t epochs, batch;
    float rate, clip_rate, final_rate, decay;
    float smoothing;  /* a scale starts at wmax^smoothing / xmax^(1 - smoothing) */
    float clip_start; /* a logit */
} qd_training;

typedef enum { QD_BY_ROUTING, QD_EQUALLY, QD_PRIMARY_ONLY } qd_aggregation;
/* The first three are twice the correction's strength. */
typedef enum { QD_UNCORRECTED, QD_HALF_CORRECTED, QD_CORRECTED, QD_BEST_CORRECTED } qd_correction;

typedef struct {
    bool gptq, clip_search;
    bool sequential; /* each linear sees the rounding of those before it in its block */
    bool by_share;   /* an expert's token counts by the square of its routing weight */
    float damping;
    qd_aggregation aggregation;
    qd_correction correction;
} qd_rounding;

typedef struct {
    qd_scheme scheme;
    qd_transform_kind transform;
    bool centred;
    qd_block_input block_input;
    qd_training training;
    qd_rounding rounding;
    uint64_t seed;
} qd_recipe;

/* Everything random is keyed by the seed and one of these. */
typedef enum {
    QD_SEED_PROBE,
    QD_SEED_TRANSFORMS,
    QD_SEED_ORDER,
    QD_SEED_DECODING,
    QD_SEED_STATES
} qd_seed_use;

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

/* A linear's weight grid, which has 0 bits if the scheme leaves it alone. */
qd_grid qd_scheme_grid(const qd_scheme *scheme, const qd_arch *arch, qd_shape shape);

/* The block's linears that the scheme quantizes, each with its weight grid. Free `items`. */
qd_targets qd_targets_of(qd_block *block, const qd_scheme *scheme);
/* Turns on the rounding of their inputs, after which the block is no longer the teacher's. */
void qd_targets_round_inputs(qd_targets targets, const qd_scheme *scheme);

/* Whether a group size divides every quantized width. */
bool qd_scheme_takes_group(const qd_scheme *scheme, const qd_arch *arch, int32_t group);
/* Refuses what the model's shape does not allow. */
bool qd_recipe_check(const qd_recipe *recipe, const qd_arch *arch, qd_error *err);
bool qd_recipe_needs_text(const qd_recipe *recipe);
/* Whether GPTQ gathers its statistics from a block that still computes just what the teacher's
 * does. */
bool qd_recipe_only_rounds(const qd_recipe *recipe);
/* Whether that same pass also makes the next block's input. */
bool qd_recipe_takes_one_pass(const qd_recipe *recipe);
/* Whether no block needs the result of another. */
bool qd_recipe_has_independent_blocks(const qd_recipe *recipe);
