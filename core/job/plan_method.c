/* Methods, as rows of defaults for the recipe's options. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/options.h"
#include "core/job/planner.h"
#include "core/job/settings.h"

static const char *const columns[] = {"weighting", "transform", "block_input", "rounding"};

static const struct method {
    const char *name;
    const char *recipe[QD_COUNT(columns)];
    int32_t length; /* of a calibration sample */
} methods[] = {
    {"rtn", {"uniform", "none", "quantized", "nearest"}, 2048},
    {"gptq", {"uniform", "none", "quantized", "gptq"}, 2048},
    {"quarot", {"uniform", "hadamard", "quantized", "gptq"}, 2048},
    {"flatquant", {"uniform", "learned", "teacher", "nearest"}, 2048},
    {"fair-calib", {"prior", "learned", "quantized", "nearest"}, 1024},
    {"clha", {"uniform", "none", "quantized", "gptq"}, 2048},
    {"clha-mp", {"uniform", "none", "quantized", "gptq"}, 2048},
};

static const char *best_method(const qd_arch *arch, qd_scheme scheme) {
    if (scheme.activations.bits == 4)
        return arch->causal ? "flatquant" : "fair-calib";
    return arch->experts.share > 1 ? "clha" : "gptq";
}

static void plan_recipe(qd_planner *p, qd_scheme scheme) {
    if (qd_json_is(p->options, "method", "auto"))
        json_object_set_new(p->options, "method", json_string(best_method(&p->arch, scheme)));
    const struct method *method = methods;
    while (!qd_json_is(p->options, "method", method->name))
        method++;
    for (size_t i = 0; i < QD_COUNT(columns); i++)
        qd_plan_default(p, columns[i], json_string(method->recipe[i]));
    qd_plan_default(p, "calibration.length", json_integer(method->length));
    bool gptq = qd_json_is(p->options, "rounding", "gptq");
    qd_plan_default(p, "clip_search", json_boolean(gptq));
    json_auto_t *defaults = json_pack("{s:f, s:b, s:s, s:s}", "damping", 0.01, "sequential",
                                      qd_option_choice(p->options, "correction") != QD_UNCORRECTED,
                                      "correction", "none", "aggregation", "routing");
    const char *key;
    json_t *value;
    json_object_foreach (defaults, key, value)
        if (gptq)
            qd_plan_default(p, key, json_incref(value));
        else
            qd_plan_drop(p, "", key, "without GPTQ");
    if (p->arch.experts.share <= 1)
        qd_plan_drop(p, "", "aggregation", "where no experts are shared");
    if (!p->arch.experts.count)
        qd_plan_drop(p, "", "router_sharpness", "on a model with no experts");
}

bool qd_plan_method(qd_planner *p) {
    qd_scheme scheme = qd_recipe_of(p->options, QD_F32).scheme;
    plan_recipe(p, scheme);
    if (qd_json_is(p->options, "method", "clha-mp"))
        qd_plan_default(p, "always_on_bits", json_integer(scheme.weights.bits + 1));
    qd_recipe recipe = qd_recipe_of(p->options, QD_F32);
    if (recipe.scheme.always_on_bits > 8 || (recipe.scheme.always_on_bits && scheme.weights.levels))
        return qd_fail(p->err, QD_INVALID,
                       "There is no bit to add to 8-bit or float weights. Choose clha.");
    if (recipe.transform == QD_LEARNED && scheme.weights.levels)
        return qd_fail(p->err, QD_INVALID,
                       "Learned transforms need an integer scheme. Choose gptq, or w4a16.");
    if (!qd_recipe_needs_text(&recipe) && !qd_json_is(p->options, "weighting", "uniform"))
        return qd_fail(p->err, QD_INVALID,
                       "weighting has no effect on plain rounding. Set it to uniform, or choose a "
                       "method that calibrates.");
    if (!qd_plan_format(p))
        return false;
    recipe = qd_recipe_of(p->options, QD_F32);
    return qd_recipe_check(&recipe, &p->arch, p->err);
}
