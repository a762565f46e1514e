#include "core/quant/recipe.h"

#include "core/base/memory.h"
#include "core/quant/factors.h"

qd_grid qd_scheme_grid(const qd_scheme *scheme, const qd_arch *arch, qd_shape shape) {
    bool expert = arch->routes[shape.layer] && shape.site >= QD_GATE_UP;
    qd_grid grid = scheme->weights;
    if (grid.nested_bits && shape.cols % QD_NEST)
        grid = scheme->fallback;
    if (scheme->experts_only && !expert)
        grid.bits = 0;
    if (scheme->always_on_bits && expert && !qd_site_is_routed(shape.site))
        grid.bits = scheme->always_on_bits;
    return grid;
}

qd_targets qd_targets_of(qd_block *block, const qd_scheme *scheme) {
    qd_targets targets = {block, QD_NEW(qd_target, block->linear_count)};
    for (qd_linear *linear = block->linears; linear < block->linears + block->linear_count;
         linear++) {
        qd_grid grid = qd_scheme_grid(scheme, block->arch, linear->shape);
        if (grid.bits || !scheme->experts_only)
            targets.items[targets.count++] = (qd_target){linear, {.grid = grid, .per_row = true}};
    }
    return targets;
}

void qd_targets_round_inputs(qd_targets targets, const qd_scheme *scheme) {
    for (int32_t i = 0; i < targets.count; i++)
        targets.items[i].linear->input.grid = scheme->activations;
}

static bool next_target(const qd_scheme *scheme, const qd_arch *arch, qd_shape *shape) {
    while (qd_arch_next_shape(arch, shape))
        if (qd_scheme_grid(scheme, arch, *shape).bits)
            return true;
    return false;
}

/* The first target that the group size does not divide; one with no rows if there is none. */
static qd_shape group_misfit(const qd_scheme *scheme, const qd_arch *arch, int32_t group) {
    for (qd_shape shape = {0}; group && next_target(scheme, arch, &shape);)
        if (shape.cols % group)
            return shape;
    return (qd_shape){0};
}

bool qd_scheme_takes_group(const qd_scheme *scheme, const qd_arch *arch, int32_t group) {
    return !group_misfit(scheme, arch, group).rows;
}

static bool check_group(const qd_scheme *scheme, const qd_arch *arch, qd_error *err) {
    qd_shape misfit = group_misfit(scheme, arch, scheme->weights.group);
    if (!misfit.rows)
        return true;
    QD_AUTOFREE char *fitting = qd_format("0 (whole rows)");
    for (int32_t size = 8; size <= 1024; size += 8)
        if (qd_scheme_takes_group(scheme, arch, size)) {
            QD_AUTOFREE char *text = qd_format("%d", size);
            qd_list_add(&fitting, text);
        }
    return qd_fail(
        err, QD_INVALID,
        "group_size %d does not divide the %ld columns of %s. Sizes that fit this model: %s.",
        scheme->weights.group, misfit.cols, qd_first_module(arch, misfit).text, fitting);
}

static bool check_transform(const qd_recipe *recipe, const qd_arch *arch, qd_error *err) {
    if (recipe->transform == QD_HADAMARD && arch->experts.share > 1)
        return qd_fail(err, QD_INVALID,
                       "A Hadamard rotation folds each norm into the weights after it, but this "
                       "model's shared experts follow several norms. Choose clha, or the transform "
                       "learned.");
    for (qd_shape shape = {0}; recipe->transform && qd_arch_next_shape(arch, &shape);)
        if (qd_factors_of(arch, shape).c > QD_MAX_FACTOR)
            return qd_fail(err, QD_INVALID,
                           "The %ld columns of %s have no two factors of at most %d, which a "
                           "transform needs. Choose a method without one.",
                           shape.cols, qd_first_module(arch, shape).text, QD_MAX_FACTOR);
    return true;
}

bool qd_recipe_check(const qd_recipe *recipe, const qd_arch *arch, qd_error *err) {
    const qd_scheme *scheme = &recipe->scheme;
    if (!next_target(scheme, arch, &(qd_shape){0}))
        return qd_fail(err, QD_INVALID, "This model has no experts. Set targets to all.");
    if (scheme->always_on_bits && !arch->experts.always_on_ffn)
        return qd_fail(err, QD_INVALID,
                       "This model has no always-on expert to give more bits to. Choose clha, and "
                       "leave always_on_bits out.");
    return check_group(scheme, arch, err) && check_transform(recipe, arch, err);
}

bool qd_recipe_needs_text(const qd_recipe *recipe) {
    return recipe->transform == QD_LEARNED || recipe->rounding.gptq;
}

bool qd_recipe_only_rounds(const qd_recipe *recipe) {
    return recipe->rounding.gptq && !recipe->rounding.sequential && !recipe->rounding.correction &&
           recipe->transform != QD_LEARNED && !recipe->scheme.activations.bits;
}

bool qd_recipe_takes_one_pass(const qd_recipe *recipe) {
    return recipe->block_input == QD_TEACHER_INPUT && qd_recipe_only_rounds(recipe);
}

bool qd_recipe_has_independent_blocks(const qd_recipe *recipe) {
    return recipe->block_input == QD_TEACHER_INPUT || !qd_recipe_needs_text(recipe);
}
