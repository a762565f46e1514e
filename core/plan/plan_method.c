#include "core/plan/plan_method.h"

#include <assert.h>

#include "core/base/memory.h"
#include "core/export/gguf.h"
#include "core/plan/grid_budget.h"
#include "core/plan/methods.h"
#include "core/plan/options.h"
#include "core/plan/overrides.h"
#include "core/plan/plan_effort.h"
#include "core/plan/plan_format.h"
#include "core/plan/plan_scheme.h"
#include "core/plan/settings.h"

/* `text` is one of a method's objects, or NULL. */
static void prefer_all(qd_planner *p, const char *text) {
    json_auto_t *values = text ? json_loads(text, 0, NULL) : NULL;
    assert(values || !text);
    const char *path;
    json_t *value;
    json_object_foreach (values, path, value)
        qd_plan_prefer(p, (char *)&p->options + qd_option_named(path)->offset, json_incref(value));
}

static void drop_unused(qd_planner *p) {
    const void *const of_gptq[] = {&p->options.damping,    &p->options.shrinkage,
                                   &p->options.sequential, &p->options.correction,
                                   &p->options.by_share,   &p->options.aggregation};
    for (size_t i = 0; p->options.rounding != QD_GPTQ_ROUNDING && i < QD_COUNT(of_gptq); i++)
        qd_plan_drop(p, of_gptq[i], "without GPTQ");
    if (p->options.transform != QD_LEARNED)
        qd_plan_drop(p, &p->options.centred, "without learned transforms");
    if (p->options.weighting != QD_FRONTIER_WEIGHTING) {
        qd_plan_drop(p, &p->options.probe.horizon, "without the weighting frontier");
        qd_plan_drop(p, &p->options.probe.doubt, "without the weighting frontier");
    }
    if (!qd_arch_shares_pools(&p->arch))
        qd_plan_drop(p, &p->options.aggregation, "where no experts are shared");
    if (!p->arch.experts.count) {
        qd_plan_drop(p, &p->options.by_share, "on a model with no experts");
        qd_plan_drop(p, &p->options.router_sharpness, "on a model with no experts");
    }
}

static void count_in(qd_coarseness *worst, const qd_grid_type *type) {
    int32_t bits = type->ggml_block ? (int32_t)qd_gguf_bits_per_weight(type) : type->grid.bits;
    worst->bits = QD_MIN(worst->bits, bits);
    worst->floats |= qd_grid_is_float(type->grid);
}

static qd_coarseness coarseness_of(const qd_arch *arch, const qd_assignment *assignment) {
    qd_coarseness worst = {.bits = assignment->budgeted ? 0 : 16,
                           .input_bits = assignment->activations.bits};
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, assignment);)
        count_in(&worst, a.type);
    if (assignment->nominal.type)
        count_in(&worst, assignment->nominal.type);
    return worst;
}

static void plan_recipe(qd_planner *p, const qd_assignment *assignment) {
    qd_coarseness asked = coarseness_of(&p->arch, assignment);
    const qd_method *method = qd_method_for(p->options.method, asked, p->options.effort);
    bool on_text = qd_plan_given(p, &p->options.states) && p->options.states == QD_TEXT_STATES;
    qd_plan_set(p, &p->options.method, json_string(method->name));
    prefer_all(p, qd_method_defaults);
    prefer_all(p, method->always);
    prefer_all(p, qd_is_autoregressive(&p->arch) || on_text ? NULL : method->for_diffusion);
    prefer_all(p, asked.input_bits == 4 ? method->for_4_bits : NULL);
    qd_plan_default(
        p, &p->options.states,
        json_string(p->options.weighting == QD_FRONTIER_WEIGHTING ? "decoding" : "text"));
    qd_plan_default(p, &p->options.clip_search,
                    json_boolean(p->options.rounding == QD_GPTQ_ROUNDING));
    qd_plan_default(p, &p->options.sequential,
                    json_boolean(p->options.correction != QD_UNCORRECTED));
    /* From 4 bits up, the teacher's states measure as well as the quantized ones, and save a pass.
     */
    qd_recipe recipe = qd_recipe_of(&p->options, assignment);
    qd_plan_default(
        p, &p->options.block_input,
        json_string(asked.bits >= 4 && qd_recipe_only_rounds(&recipe) ? "teacher" : "quantized"));
    if (method->extra_shared_expert_bits)
        qd_plan_default(
            p, &p->options.always_on_bits,
            json_integer(assignment->nominal.grid.bits + method->extra_shared_expert_bits));
    qd_plan_effort(p, method, asked);
    drop_unused(p);
}

static bool has_shared_expert(const qd_arch *arch) {
    QD_EACH_LINEAR (spec, arch)
        if (spec->expert == QD_SHARED_EXPERT)
            return true;
    return false;
}

static bool check_always_on_bits(const qd_planner *p, qd_typed_grid nominal) {
    int32_t bits = p->options.always_on_bits;
    if (!bits)
        return true;
    if (!nominal.type)
        return qd_fail(p->err, QD_INVALID,
                       "%s has no one width for always-on experts to differ from. Choose clha, "
                       "leave always_on_bits out, and fix their scheme in overrides if need be.",
                       p->options.target_bytes ? "A job with target_bytes" : p->options.scheme);
    if (bits > 8 || qd_grid_is_float(nominal.grid))
        return qd_fail(p->err, QD_INVALID,
                       "There is no bit to add to 8-bit or float weights. Choose clha.");
    return has_shared_expert(&p->arch) ||
           qd_fail(p->err, QD_INVALID,
                   "This model has no always-on expert to give more bits to. Choose clha, and "
                   "leave always_on_bits out.");
}

/* Only a float such as BF16 is meant to leave every tensor alone. */
static bool check_empty(qd_planner *p, const qd_recipe *recipe) {
    const qd_job_options *o = &p->options;
    const qd_gguf_preset *preset = qd_gguf_preset_named(o->scheme);
    if (preset && !qd_gguf_preset_quantizes(preset)) {
        qd_plan_prefer(p, &o->evaluation.reference, json_false());
        return (!qd_recipe_needs_text(recipe) && recipe->transform == QD_NO_TRANSFORM) ||
               qd_fail(p->err, QD_INVALID,
                       "%s quantizes nothing, so it takes no method. Leave method and its options "
                       "out.",
                       o->scheme);
    }
    if (o->targets == QD_EXPERTS_ONLY && !p->arch.experts.count)
        return qd_fail(p->err, QD_INVALID, "This model has no experts. Set targets to all.");
    return qd_fail(p->err, QD_INVALID, "%s",
                   o->overrides ? "The overrides leave nothing to quantize. Narrow their globs."
                                : "No block or group of this scheme divides this model's widths. "
                                  "Choose another format or group_size.");
}

/* A budget does not count the bytes of transforms, and gives no one grid to train for. */
static bool check_transforms(const qd_planner *p, const qd_recipe *recipe) {
    const qd_grid_type *type = recipe->assignment->nominal.type;
    if (p->options.target_bytes && qd_recipe_traits(recipe) & QD_LEAVES_TRANSFORMS)
        return qd_fail(p->err, QD_INVALID,
                       "Transforms that run with the model, as learned ones do, need a fixed "
                       "scheme. Choose gptq, or give a scheme in place of target_bytes.");
    return recipe->transform != QD_LEARNED || (type && type->trainable) ||
           qd_fail(p->err, QD_INVALID,
                   "Learned transforms need an integer scheme. Choose gptq, or w4a16.");
}

bool qd_plan_method(qd_planner *p) {
    if (!qd_plan_scheme(p) || !qd_overrides_check_matches(&p->options, &p->arch, p->err) ||
        !qd_check_overridden_stacks(&p->options, &p->arch, p->err))
        return false;
    QD_AUTOFREE qd_assignment *asked = qd_assignment_of(&p->options, &p->arch, QD_F32);
    plan_recipe(p, asked);
    qd_recipe recipe = qd_recipe_of(&p->options, asked);
    if (!check_always_on_bits(p, asked->nominal) || !check_transforms(p, &recipe) ||
        (!qd_quantizes_any(&p->arch, asked) && !check_empty(p, &recipe)))
        return false;
    if (!qd_recipe_needs_text(&recipe) && p->options.weighting != QD_UNIFORM_WEIGHTING)
        return qd_fail(p->err, QD_INVALID,
                       "weighting has no effect on plain rounding. Set it to uniform, or choose a "
                       "method that calibrates.");
    if (p->options.weighting == QD_FRONTIER_WEIGHTING && p->options.states == QD_TEXT_STATES)
        return qd_fail(p->err, QD_INVALID,
                       "The weighting frontier needs commits. Set states to decoding.");
    if (!qd_plan_format(p))
        return false;
    QD_AUTOFREE qd_assignment *assignment = qd_assignment_of(&p->options, &p->arch, QD_F32);
    recipe = qd_recipe_of(&p->options, assignment);
    return qd_recipe_check(&recipe, &p->arch, p->err);
}
