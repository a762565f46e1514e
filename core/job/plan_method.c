/* Methods, as rows of defaults for the recipe's options. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/planner.h"
#include "core/job/settings.h"

// clang-format off
static const char shared_defaults[] = QD_JSON({
    "weighting": "uniform", "transform": "none", "centred": false,
    "rounding": "gptq", "damping": 0.01, "correction": "none", "by_share": false,
    "aggregation": "routing", "calibration.length": 2048});

/* What each method changes: always, on a diffusion model, and with 4-bit activations. */
static const struct method {
    const char *name, *always, *for_diffusion, *for_4_bits;
} methods[] = {
    {"rtn", QD_JSON({"rounding": "nearest"})},
    {"gptq"},
    {"clha"},
    {"clha-mp"},
    {"quarot", QD_JSON({"transform": "hadamard"})},
    {"flatquant", QD_JSON({"transform": "learned", "block_input": "teacher", "rounding": "nearest"})},
    {"fair-calib", QD_JSON({"weighting": "prior", "transform": "learned", "rounding": "nearest",
                            "calibration.length": 1024})},
    {"frontier", QD_JSON({"correction": "auto", "by_share": true}),
     QD_JSON({"weighting": "frontier", "calibration.samples": 384, "probe.samples": 128,
              "probe.steps": 16}),
     QD_JSON({"transform": "learned", "centred": true, "calibration.epochs": 3,
              "calibration.learning_rate": 0.015})},
};
// clang-format on

/* Replaces the defaults so far, but never what the user gave. */
static void prefer(qd_planner *p, const char *text) {
    json_auto_t *values = text ? json_loads(text, 0, NULL) : NULL;
    const char *path;
    json_t *value;
    json_object_foreach (values, path, value)
        if (!json_object_get(p->given, path))
            json_object_set(p->options, path, value);
}

static void drop_unused(qd_planner *p) {
    static const char *const of_gptq[] = {"damping", "sequential", "correction", "by_share",
                                          "aggregation"};
    for (size_t i = 0; !qd_json_is(p->options, "rounding", "gptq") && i < QD_COUNT(of_gptq); i++)
        qd_plan_drop(p, "", of_gptq[i], "without GPTQ");
    if (!qd_json_is(p->options, "transform", "learned"))
        qd_plan_drop(p, "", "centred", "without learned transforms");
    if (!qd_json_is(p->options, "weighting", "frontier")) {
        qd_plan_drop(p, "probe.", "horizon", "without the weighting frontier");
        qd_plan_drop(p, "probe.", "doubt", "without the weighting frontier");
    }
    if (p->arch.experts.share <= 1)
        qd_plan_drop(p, "", "aggregation", "where no experts are shared");
    if (!p->arch.experts.count) {
        qd_plan_drop(p, "", "by_share", "on a model with no experts");
        qd_plan_drop(p, "", "router_sharpness", "on a model with no experts");
    }
}

static void plan_recipe(qd_planner *p, qd_scheme scheme) {
    if (qd_json_is(p->options, "method", "auto"))
        json_object_set_new(p->options, "method", json_string("frontier"));
    const struct method *method = methods;
    while (!qd_json_is(p->options, "method", method->name))
        method++;
    prefer(p, shared_defaults);
    prefer(p, method->always);
    prefer(p,
           p->arch.causal || qd_json_is(p->given, "states", "text") ? NULL : method->for_diffusion);
    prefer(p, scheme.activations.bits == 4 ? method->for_4_bits : NULL);
    qd_plan_default(
        p, "states",
        json_string(qd_json_is(p->options, "weighting", "frontier") ? "decoding" : "text"));
    qd_plan_default(p, "clip_search", json_boolean(qd_json_is(p->options, "rounding", "gptq")));
    qd_plan_default(p, "sequential", json_boolean(!qd_json_is(p->options, "correction", "none")));
    /* From 4 bits up, the teacher's states measure as well as the quantized ones, and save a pass.
     */
    qd_recipe recipe = qd_recipe_of(p->options, QD_F32);
    qd_plan_default(p, "block_input",
                    json_string(scheme.weights.bits >= 4 && qd_recipe_only_rounds(&recipe)
                                    ? "teacher"
                                    : "quantized"));
    drop_unused(p);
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
    if (qd_json_is(p->options, "weighting", "frontier") && qd_json_is(p->options, "states", "text"))
        return qd_fail(p->err, QD_INVALID,
                       "The weighting frontier needs commits. Set states to decoding.");
    if (!qd_plan_format(p))
        return false;
    recipe = qd_recipe_of(p->options, QD_F32);
    return qd_recipe_check(&recipe, &p->arch, p->err);
}
