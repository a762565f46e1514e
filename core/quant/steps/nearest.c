/* Round-to-nearest, which needs no text. */
#include "core/quant/round.h"
#include "core/quant/step.h"

static unsigned traits(const qd_recipe *recipe) {
    return recipe->rounding.gptq ? 0 : QD_RUNS;
}

static bool run(const qd_block_work *work) {
    for (int32_t i = 0; i < work->targets.count; i++)
        qd_round_nearest(&work->targets.block->arena, &work->targets.items[i],
                         work->recipe->rounding.clip_search);
    return true;
}

const qd_step qd_nearest_step = {.traits = traits, .run = run, .in_groups = true};
