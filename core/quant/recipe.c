#include "core/quant/recipe.h"

#include "core/base/memory.h"
#include "core/quant/step.h"

extern const qd_step qd_centre_step, qd_teach_step, qd_scale_step, qd_activations_step,
    qd_rotate_step, qd_learn_step, qd_gptq_step, qd_nearest_step, qd_tile_step;

const qd_step *const qd_steps[] = {
    &qd_centre_step, &qd_teach_step, &qd_scale_step,   &qd_activations_step, &qd_rotate_step,
    &qd_learn_step,  &qd_gptq_step,  &qd_nearest_step, &qd_tile_step,        NULL};

qd_targets qd_targets_of(qd_block *block, const qd_assignment *assignment) {
    qd_targets targets = {.block = block, .items = QD_NEW(qd_target, block->linear_count)};
    for (qd_linear *linear = block->linears; linear < block->linears + block->linear_count;
         linear++)
        if (qd_grids_of(assignment, linear->spec))
            targets.items[targets.count++] = qd_target_of(linear, assignment);
    return targets;
}

void qd_targets_round_inputs(qd_targets targets) {
    for (int32_t i = 0; i < targets.count; i++)
        targets.items[i].linear->input.grid = targets.items[i].grids->input;
}

unsigned qd_recipe_traits(const qd_recipe *recipe) {
    unsigned traits = 0;
    QD_EACH_STEP (step, recipe)
        traits |= step->traits(recipe);
    return traits;
}

bool qd_recipe_check(const qd_recipe *recipe, const qd_arch *arch, qd_error *err) {
    if (!qd_assignment_check(arch, recipe->assignment, err))
        return false;
    QD_EACH_STEP (step, recipe)
        if (step->check && !step->check(recipe, arch, err))
            return false;
    return true;
}

qd_weights *qd_recipe_view(const qd_recipe *recipe, const qd_weights *source, qd_device *device) {
    QD_EACH_STEP (step, recipe)
        if (step->view)
            return step->view(source, device, recipe);
    return NULL;
}

bool qd_recipe_needs_text(const qd_recipe *recipe) {
    return qd_recipe_traits(recipe) & QD_NEEDS_TEXT;
}

bool qd_recipe_only_rounds(const qd_recipe *recipe) {
    return qd_recipe_needs_text(recipe) && !(qd_recipe_traits(recipe) & QD_CHANGES_STATES);
}

bool qd_recipe_takes_one_pass(const qd_recipe *recipe) {
    return recipe->block_input == QD_TEACHER_INPUT && qd_recipe_only_rounds(recipe);
}

bool qd_recipe_has_independent_blocks(const qd_recipe *recipe) {
    return recipe->block_input == QD_TEACHER_INPUT || !qd_recipe_needs_text(recipe);
}
