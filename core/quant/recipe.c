#include "core/quant/recipe.h"

#include "core/base/memory.h"
#include "core/model/linear.h"
#include "core/quant/factors.h"

qd_targets qd_targets_of(qd_block *block, const qd_scheme *scheme) {
    qd_targets targets = {block, QD_NEW(qd_target, block->linear_count)};
    for (int32_t i = 0; i < block->linear_count; i++)
        targets.items[targets.count++] =
            (qd_target){&block->linears[i], {.grid = scheme->weights, .per_row = true}};
    return targets;
}

void qd_targets_round_inputs(qd_targets targets, const qd_scheme *scheme) {
    for (int32_t i = 0; i < targets.count; i++)
        targets.items[i].linear->input.grid = qd_activation_grid(scheme->activation_bits);
}

typedef bool shape_test(const qd_arch *arch, qd_shape shape, int32_t value);

/* The first quantized linear that fails a test, if any. */
static bool find_misfit(qd_shape *misfit, const qd_arch *arch, shape_test *fits, int32_t value) {
    for (int32_t layer = 0; layer < arch->layers; layer++)
        for (qd_site site = 0; site < QD_SITES; site++) {
            *misfit = qd_arch_shape(arch, layer, site);
            if (!fits(arch, *misfit, value))
                return true;
        }
    return false;
}

static bool group_divides(const qd_arch *arch, qd_shape shape, int32_t group) {
    (void)arch;
    return !group || shape.cols % group == 0;
}

static bool factors_within(const qd_arch *arch, qd_shape shape, int32_t most) {
    qd_transform factors = qd_factors_of(arch, shape);
    return factors.a <= most && factors.c <= most;
}

int32_t qd_scheme_default_group(const qd_arch *arch) {
    qd_shape misfit;
    for (int32_t group = 128; group >= 32; group /= 2)
        if (!find_misfit(&misfit, arch, group_divides, group))
            return group;
    return 0;
}

static qd_name first_module(const qd_arch *arch, qd_shape shape) {
    qd_slice slice;
    qd_arch_slice(&slice, arch, shape, 0);
    return slice.module;
}

bool qd_recipe_check(const qd_recipe *recipe, const qd_arch *arch, qd_error *err) {
    qd_shape misfit, other;
    int32_t group = recipe->scheme.weights.group;
    if (find_misfit(&misfit, arch, group_divides, group)) {
        QD_AUTOFREE char *fitting = qd_format("0 (whole rows)");
        for (int32_t size = 8; size <= 1024; size += 8)
            if (!find_misfit(&other, arch, group_divides, size)) {
                QD_AUTOFREE char *text = qd_format("%d", size);
                qd_list_add(&fitting, text);
            }
        return qd_fail(err, QD_INVALID,
                       "group_size %d does not divide the %ld columns of %s. Sizes that fit this "
                       "model: %s.",
                       group, misfit.cols, first_module(arch, misfit).text, fitting);
    }
    if (recipe->transform == QD_LEARNED &&
        find_misfit(&misfit, arch, factors_within, QD_MAX_FACTOR))
        return qd_fail(err, QD_INVALID,
                       "The %ld columns of %s have no two factors of at most %d, which a transform "
                       "needs. Choose a method without one.",
                       misfit.cols, first_module(arch, misfit).text, QD_MAX_FACTOR);
    return true;
}

bool qd_recipe_needs_text(const qd_recipe *recipe) {
    return recipe->transform == QD_LEARNED;
}
