/* What to make, and how. A method is a named choice of these values; docs/methods.md has the
 * mathematics. */
#pragma once

#include "core/model/block.h"
#include "core/quant/assignment.h"

typedef enum { QD_NO_TRANSFORM, QD_LEARNED, QD_HADAMARD } qd_transform_kind;
typedef enum { QD_NO_SCALING, QD_SMOOTHQUANT_SCALING, QD_AWQ_SCALING } qd_channel_scaling;
typedef enum { QD_TEACHER_INPUT, QD_QUANTIZED_INPUT } qd_block_input;

typedef struct {
    int32_t epochs, batch;
    float rate, clip_rate, final_rate, decay;
    float smoothing;  /* a scale starts at wmax^smoothing / xmax^(1 - smoothing) */
    float clip_start; /* a logit */
    bool relative;    /* a large state's error counts in proportion to it */
} qd_training;

typedef enum { QD_BY_ROUTING, QD_EQUALLY, QD_PRIMARY_ONLY } qd_aggregation;
typedef enum { QD_UNCORRECTED, QD_HALF_CORRECTED, QD_CORRECTED, QD_BEST_CORRECTED } qd_correction;

typedef struct {
    bool gptq, clip_search;
    bool sequential; /* each linear sees the rounding of those before it in its block */
    bool by_share;   /* an expert's token counts by the square of its routing weight */
    float damping, shrinkage;
    qd_aggregation aggregation;
    qd_correction correction;
} qd_rounding;

typedef struct {
    const qd_assignment *assignment; /* borrowed */
    qd_transform_kind transform;
    qd_channel_scaling scaling;
    bool centred;
    bool tiles_heads; /* as the format needs: see steps/tile.c */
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
    QD_SEED_STATES,
    QD_SEED_PRICES,
} qd_seed_use;

/* A linear that is being quantized. The quantizer of its input is linear->input. */
typedef struct {
    qd_linear *linear;
    const qd_tensor_grids *grids;
    qd_quantizer quantizer; /* of its weight; the grid is its first part's */
    float *input_absmax;    /* per column, over the teacher's inputs; for learned transforms */
    /* After scaling, with a row for each expert: what the teacher's inputs must be multiplied by,
     * which is NULL for 1, and the mean square of each input. */
    float *input_scales;
    qd_mat importance;
} qd_target;

typedef struct {
    qd_block *block;
    qd_target *items;
    int32_t count;
} qd_targets;

/* For a linear that has a grid. */
static inline qd_target qd_target_of(qd_linear *linear, const qd_assignment *assignment) {
    const qd_tensor_grids *grids = &assignment->tensors[linear->spec->index];
    return (qd_target){.linear = linear,
                       .grids = grids,
                       .quantizer = {.grid = grids->parts[0].grid, .per_row = true}};
}

/* All such linears of a block. Free `items`. */
qd_targets qd_targets_of(qd_block *block, const qd_assignment *assignment);
/* Turns on the rounding of their inputs, after which the block is no longer the teacher's. */
void qd_targets_round_inputs(qd_targets targets);

/* What a step needs and does. The driver and the planner go by these, never by a step's name. */
enum {
    QD_RUNS = 1,
    QD_NEEDS_TEXT = 2,
    QD_NEEDS_TEACHER_OUTPUT = 4, /* the teacher's states after the block */
    QD_NEEDS_TEACHER_INPUT = 8,  /* and those before it */
    QD_CHANGES_STATES = 16,      /* its passes are not just the teacher's own */
    QD_LEAVES_TRANSFORMS = 32,   /* that a runtime must apply to inputs */
};

/* Of all its steps together. */
unsigned qd_recipe_traits(const qd_recipe *recipe);
/* The view that is calibrated in place of the source, which it borrows; NULL if there is none. */
qd_weights *qd_recipe_view(const qd_recipe *recipe, const qd_weights *source, qd_device *device);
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
