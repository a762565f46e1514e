#include "core/plan/plan_method.h"

#include <assert.h>

#include "core/base/memory.h"
#include "core/plan/methods.h"
#include "core/plan/options.h"
#include "core/plan/plan_effort.h"
#include "core/plan/plan_format.h"
#include "core/plan/settings.h"

/* Replaces the defaults so far, but never what the user gave. */
static void prefer(qd_planner *p, const char *text) {
    json_auto_t *values = text ? json_loads(text, 0, NULL) : NULL;
    assert(values || !text);
    const char *path;
    json_t *value;
    json_object_foreach (values, path, value) {
        const qd_option *option = qd_option_named(path);
        if (!json_object_get(p->given.json, path))
            qd_job_options_put(&p->options, option, json_incref(value));
    }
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

static void plan_recipe(qd_planner *p, const qd_assignment *asked) {
    const qd_method *method = qd_method_for(p->options.method, asked, p->options.effort);
    bool on_text = qd_plan_given(p, &p->options.states) && p->options.states == QD_TEXT_STATES;
    qd_plan_set(p, &p->options.method, json_string(method->name));
    prefer(p, qd_method_defaults);
    prefer(p, method->always);
    prefer(p, qd_is_autoregressive(&p->arch) || on_text ? NULL : method->for_diffusion);
    prefer(p, asked->activations.bits == 4 ? method->for_4_bits : NULL);
    qd_plan_default(
        p, &p->options.states,
        json_string(p->options.weighting == QD_FRONTIER_WEIGHTING ? "decoding" : "text"));
    qd_plan_default(p, &p->options.clip_search,
                    json_boolean(p->options.rounding == QD_GPTQ_ROUNDING));
    qd_plan_default(p, &p->options.sequential,
                    json_boolean(p->options.correction != QD_UNCORRECTED));
    /* From 4 bits up, the teacher's states measure as well as the quantized ones, and save a pass.
     */
    qd_recipe recipe = qd_recipe_of(&p->options, asked);
    qd_plan_default(p, &p->options.block_input,
                    json_string(asked->nominal.grid.bits >= 4 && qd_recipe_only_rounds(&recipe)
                                    ? "teacher"
                                    : "quantized"));
    if (method->extra_shared_expert_bits)
        qd_plan_default(p, &p->options.always_on_bits,
                        json_integer(asked->nominal.grid.bits + method->extra_shared_expert_bits));
    qd_plan_effort(p, method, asked);
    drop_unused(p);
}

static bool has_shared_expert(const qd_arch *arch) {
    QD_EACH_LINEAR (spec, arch)
        if (spec->expert == QD_SHARED_EXPERT)
            return true;
    return false;
}

bool qd_plan_method(qd_planner *p) {
    QD_AUTOFREE qd_assignment *asked = qd_assignment_of(&p->options, &p->arch, QD_F32);
    plan_recipe(p, asked);
    qd_recipe recipe = qd_recipe_of(&p->options, asked);
    int32_t shared_bits = p->options.always_on_bits;
    if (shared_bits > 8 || (shared_bits && asked->nominal.grid.levels))
        return qd_fail(p->err, QD_INVALID,
                       "There is no bit to add to 8-bit or float weights. Choose clha.");
    if (shared_bits && !has_shared_expert(&p->arch))
        return qd_fail(p->err, QD_INVALID,
                       "This model has no always-on expert to give more bits to. Choose clha, and "
                       "leave always_on_bits out.");
    if (recipe.transform == QD_LEARNED && !asked->nominal.type->trainable)
        return qd_fail(p->err, QD_INVALID,
                       "Learned transforms need an integer scheme. Choose gptq, or w4a16.");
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
