/* Chooses a format that can hold a job's result, and the grid within it. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/format.h"
#include "core/job/options.h"
#include "core/job/planner.h"
#include "core/job/settings.h"

static bool divides_among(const qd_scheme *scheme, const qd_planner *p) {
    json_auto_t *sizes = qd_tensor_parallel_sizes(scheme, &p->arch);
    json_t *wanted = json_object_get(p->options, "tensor_parallel");
    for (size_t i = 0; wanted && i < json_array_size(sizes); i++)
        if (json_equal(json_array_get(sizes, i), wanted))
            return true;
    return !wanted;
}

static int32_t default_group(qd_scheme scheme, qd_format_kind format, const qd_planner *p) {
    if (format == QD_GGUF)
        return 32;
    for (int32_t group = 128; !scheme.activations.bits && group >= 32; group /= 2) {
        scheme.weights.group = group;
        if (qd_scheme_takes_group(&scheme, &p->arch, group) && divides_among(&scheme, p))
            return group;
    }
    return 0;
}

/* Loaders drop the zero points of routed experts. A family's own code needs transformers 4, which
 * cannot load any. */
static bool loads_zero_points(qd_format_kind format, const qd_arch *arch) {
    return format != QD_COMPRESSED_TENSORS ||
           (!qd_family_has_own_code(arch->family) && !arch->experts.count);
}

/* The options as they would be in that format. */
static json_t *options_in(const qd_planner *p, qd_format_kind format) {
    json_t *options = json_copy(p->options);
    json_object_set_new(options, "format", json_string(qd_format_names[format]));
    qd_scheme scheme = qd_recipe_of(p->options, QD_F32).scheme;
    bool symmetric =
        scheme.activations.bits || scheme.weights.bits > 3 || !loads_zero_points(format, &p->arch);
    json_object_update_missing_new(options, json_pack("{s:i, s:b}", "group_size",
                                                      default_group(scheme, format, p), "symmetric",
                                                      symmetric));
    return options;
}

static const char *objection_to(const qd_planner *p, qd_format_kind format) {
    json_auto_t *options = options_in(p, format);
    qd_recipe recipe = qd_recipe_of(options, QD_F32);
    return qd_format_objection(format, &recipe, &p->arch);
}

/* Float grids and GGUF's blocks come with their own groups, which the job should then show. */
static bool settle_grid(qd_planner *p) {
    qd_scheme scheme = qd_recipe_of(p->options, QD_F32).scheme;
    json_auto_t *actual = json_pack("{s:i, s:b}", "group_size", scheme.weights.group, "symmetric",
                                    scheme.weights.symmetric);
    const char *key;
    json_t *value;
    json_object_foreach (actual, key, value) {
        QD_AUTOFREE char *text = json_dumps(value, JSON_ENCODE_ANY);
        if (json_object_get(p->given, key) && !json_equal(json_object_get(p->given, key), value))
            return qd_fail(p->err, QD_INVALID, "For %s as %s, %s is %s. Leave it out.",
                           qd_json_string(p->options, "scheme"),
                           qd_json_string(p->options, "format"), key, text);
    }
    json_object_update(p->options, actual);
    for (qd_shape shape = {0}; scheme.weights.nested_bits && qd_arch_next_shape(&p->arch, &shape);)
        if (shape.cols % QD_NEST && qd_scheme_grid(&scheme, &p->arch, shape).bits) {
            json_array_append_new(
                p->warnings,
                json_sprintf(
                    "Linears whose width 256 does not divide, such as %s, are stored as Q4_0.",
                    qd_first_module(&p->arch, shape).text));
            break;
        }
    if (qd_json_is(p->options, "format", "compressed-tensors") &&
        qd_transformers_misreads(&scheme, &p->arch))
        json_array_append_new(p->warnings,
                              json_string("This artifact is for vLLM: transformers cannot "
                                          "load experts in this scheme."));
    json_auto_t *sizes = qd_tensor_parallel_sizes(&scheme, &p->arch);
    QD_AUTOFREE char *fitting = json_dumps(sizes, 0);
    return divides_among(&scheme, p) || qd_fail(p->err, QD_INVALID,
                                                "This model's heads and groups do not divide among "
                                                "tensor_parallel GPUs. The sizes that "
                                                "fit are %s; a smaller group_size may add more.",
                                                fitting);
}

bool qd_plan_format(qd_planner *p) {
    bool zero_points = json_is_false(json_object_get(p->given, "symmetric"));
    if (zero_points && !loads_zero_points(QD_COMPRESSED_TENSORS, &p->arch) &&
        !objection_to(p, QD_QUANTD_FORMAT))
        qd_plan_default(p, "format", json_string(qd_format_names[QD_QUANTD_FORMAT]));
    QD_AUTOFREE char *able = NULL;
    for (qd_format_kind format = 0; format < QD_FORMATS; format++)
        if (!objection_to(p, format)) {
            qd_list_add(&able, qd_format_names[format]);
            qd_plan_default(p, "format", json_string(qd_format_names[format]));
        }
    qd_format_kind format = (qd_format_kind)qd_option_choice(p->options, "format");
    const char *objection = objection_to(p, format);
    if (objection)
        return qd_fail(p->err, QD_INVALID,
                       "The format %s cannot hold this job: %s. Formats that can: %s.",
                       qd_format_names[format], objection,
                       able ? able : "none, so change the scheme or method");
    json_object_update_new(p->options, options_in(p, format));
    return settle_grid(p);
}
