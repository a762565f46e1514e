/* Turns on the rounding of inputs, so that later steps see the block as it will run. */
#include "core/quant/step.h"

static unsigned traits(const qd_recipe *recipe) {
    return recipe->assignment->activations.bits ? QD_RUNS | QD_CHANGES_STATES : 0;
}

static bool run(const qd_block_work *work) {
    qd_targets_round_inputs(work->targets);
    return true;
}

const qd_step qd_activations_step = {.traits = traits, .run = run, .in_groups = true};
