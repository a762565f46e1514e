/* Methods, as rows of defaults for the recipe's options. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/planner.h"
#include "core/job/settings.h"

static const char *const columns[] = {"weighting", "transform", "block_input"};

static const struct method {
    const char *name;
    const char *recipe[QD_COUNT(columns)];
    int32_t length; /* of a calibration sample */
} methods[] = {
    {"rtn", {"uniform", "none", "quantized"}, 2048},
    {"flatquant", {"uniform", "learned", "teacher"}, 2048},
    {"fair-calib", {"prior", "learned", "quantized"}, 1024},
};

static const struct method *choose_method(qd_planner *p) {
    if (qd_json_is(p->options, "method", "auto"))
        json_object_set_new(p->options, "method", json_string("fair-calib"));
    const struct method *method = methods;
    while (!qd_json_is(p->options, "method", method->name))
        method++;
    return method;
}

bool qd_plan_method(qd_planner *p) {
    const struct method *method = choose_method(p);
    for (size_t i = 0; i < QD_COUNT(columns); i++)
        qd_plan_default(p, columns[i], json_string(method->recipe[i]));
    qd_plan_default(p, "calibration.length", json_integer(method->length));
    qd_scheme scheme = qd_recipe_of(p->options, QD_F32).scheme;
    qd_plan_default(p, "group_size",
                    json_integer(scheme.activation_bits ? 0 : qd_scheme_default_group(&p->arch)));
    qd_plan_default(p, "symmetric",
                    json_boolean(scheme.activation_bits || scheme.weights.bits > 3));
    qd_recipe recipe = qd_recipe_of(p->options, QD_F32);
    if (!qd_recipe_needs_text(&recipe) && !qd_json_is(p->options, "weighting", "uniform"))
        return qd_fail(p->err, QD_INVALID,
                       "weighting has no effect on plain rounding. Set it to uniform, or choose a "
                       "method that calibrates.");
    return qd_recipe_check(&recipe, &p->arch, p->err);
}
