#include "core/plan/plan_format.h"

#include "core/base/memory.h"
#include "core/base/warning.h"
#include "core/export/formats/compressed_tensors.h"
#include "core/export/gguf.h"
#include "core/plan/grid_budget.h"
#include "core/plan/options.h"
#include "core/plan/overrides.h"
#include "core/plan/settings.h"

static bool divides_among(const qd_assignment *assignment, const qd_planner *p) {
    json_auto_t *sizes = qd_tensor_parallel_sizes(&p->arch, assignment);
    int32_t wanted = p->options.tensor_parallel;
    for (size_t i = 0; wanted && i < json_array_size(sizes); i++)
        if (json_integer_value(json_array_get(sizes, i)) == wanted)
            return true;
    return !wanted;
}

static int32_t default_group(qd_scheme scheme, const qd_artifact_format *format,
                             const qd_planner *p) {
    for (int32_t group = QD_LARGEST_GROUP;
         !format->group && !scheme.activations.bits && group >= QD_SMALLEST_GROUP; group /= 2) {
        scheme.weights.grid.group = group;
        QD_AUTOFREE qd_assignment *assignment = qd_assign(&p->arch, scheme);
        if (!qd_group_misfit(&p->arch, assignment, group) && divides_among(assignment, p))
            return group;
    }
    return format->group;
}

/* Sets the format, and the grid's defaults in it. */
static void choose_format(qd_planner *p, const qd_artifact_format *format) {
    qd_scheme scheme = qd_scheme_of(&p->options, QD_F32);
    bool symmetric = scheme.activations.bits || scheme.weights.grid.bits > 3 ||
                     !qd_loads_zero_points(format, &p->arch);
    qd_plan_set(p, &p->options.format, json_string(format->name));
    if (!scheme.weights.type)
        return;
    qd_plan_default(p, &p->options.group_size, json_integer(default_group(scheme, format, p)));
    qd_plan_default(p, &p->options.symmetric, json_boolean(symmetric));
}

static const char *objection_to(const qd_planner *p, const qd_artifact_format *format) {
    qd_planner trial = *p;
    trial.options = qd_job_options_copy(&p->options);
    choose_format(&trial, format);
    QD_AUTOFREE qd_assignment *assignment = qd_assignment_of(&trial.options, &p->arch, QD_F32);
    qd_recipe recipe = qd_recipe_of(&trial.options, assignment);
    qd_job_options_free(&trial.options);
    return qd_artifact_format_objection(format, &recipe, &p->arch);
}

/* Sets an option to what the grid makes it, unless the user gave something else. Steals `actual`.
 */
static bool settle(qd_planner *p, const void *field, json_t *actual) {
    qd_plan_set(p, field, actual);
    const json_t *given = qd_plan_given(p, field);
    QD_AUTOFREE char *text = json_dumps(actual, JSON_ENCODE_ANY);
    return !given || json_equal(given, actual) ||
           qd_fail(p->err, QD_INVALID, "For %s as %s, %s is %s. Leave it out.", p->options.scheme,
                   p->options.format, qd_plan_path(p, field), text);
}

/* Float grids and GGUF's blocks come with their own groups, which the job should then show. */
static bool settle_grid(qd_planner *p) {
    qd_scheme scheme = qd_scheme_of(&p->options, QD_F32);
    return !scheme.weights.type ||
           (settle(p, &p->options.group_size, json_integer(scheme.weights.grid.group)) &&
            settle(p, &p->options.symmetric, json_boolean(scheme.weights.grid.symmetric)));
}

/* The block that was wanted for a tensor, or 0. */
static int32_t block_wanted(const qd_planner *p, const qd_tensor_spec *spec) {
    qd_scheme scheme = qd_scheme_of(&p->options, QD_F32);
    if (qd_budget_chooses(&p->options, &p->arch, spec))
        return qd_artifact_format_of(&p->options)->ggml_types ? QD_SUPER_BLOCK : 0;
    bool targeted = qd_override_of(&scheme, &p->options, &p->arch, QD_F32, spec, 0) ||
                    !scheme.experts_only || spec->expert != QD_NO_EXPERT;
    return targeted && scheme.weights.type ? scheme.weights.type->ggml_block : 0;
}

/* One warning for each thing that becomes of widths which ggml's blocks do not divide. */
static void warn_of_widths(qd_planner *p, const qd_assignment *assignment) {
    json_auto_t *told = json_object();
    QD_EACH_LINEAR (spec, &p->arch) {
        int32_t block = block_wanted(p, spec);
        if (!block || spec->shape.cols % block == 0)
            continue;
        const qd_grid_type *type = assignment->tensors[spec->index].parts[0].type;
        QD_AUTOFREE char *fate =
            !type ? qd_format("are not quantized")
            : qd_budget_chooses(&p->options, &p->arch, spec)
                ? qd_format("can take only types of 4.5 bits per weight or more")
                : qd_format("are stored as %s", type->name);
        if (!json_object_get(told, fate))
            qd_warning_add(p->warnings, "Linears whose width %d does not divide, such as %s, %s.",
                           type ? block : qd_gguf_format.group, qd_first_module(spec).text, fate);
        json_object_set(told, fate, json_true());
    }
}

static bool check_runtimes(qd_planner *p, const qd_assignment *assignment) {
    if (qd_artifact_format_of(&p->options) == &qd_compressed_tensors_format &&
        qd_transformers_misreads(&p->arch, assignment))
        json_array_append_new(
            p->warnings, json_sprintf("This artifact is for vLLM: transformers cannot load %s.",
                                      p->arch.family->only_fused_experts
                                          ? "this family's experts once they are quantized"
                                          : "experts in this scheme, or in several"));
    json_auto_t *sizes = qd_tensor_parallel_sizes(&p->arch, assignment);
    QD_AUTOFREE char *fitting = json_dumps(sizes, 0);
    return divides_among(assignment, p) ||
           qd_fail(p->err, QD_INVALID,
                   "This model's heads and groups do not divide among "
                   "tensor_parallel GPUs. The sizes that "
                   "fit are %s; a smaller group_size may add more.",
                   fitting);
}

bool qd_plan_format(qd_planner *p) {
    bool zero_points = json_is_false(qd_plan_given(p, &p->options.symmetric));
    if (zero_points && !qd_loads_zero_points(&qd_compressed_tensors_format, &p->arch) &&
        !objection_to(p, &qd_quantd_format))
        qd_plan_default(p, &p->options.format, json_string(qd_quantd_format.name));
    QD_AUTOFREE char *able = NULL;
    for (const qd_artifact_format *const *each = qd_artifact_formats; *each; each++)
        if (!objection_to(p, *each)) {
            qd_list_add(&able, (*each)->name);
            qd_plan_default(p, &p->options.format, json_string((*each)->name));
        }
    const qd_artifact_format *format = qd_artifact_format_of(&p->options);
    const char *objection = objection_to(p, format);
    if (objection && qd_gguf_preset_named(p->given.scheme))
        return qd_fail(p->err, QD_INVALID,
                       "%s needs the format gguf, which cannot hold this job: %s. For another "
                       "format, give target_bytes or a scheme such as w4a16.",
                       p->options.scheme, objection);
    if (objection)
        return qd_fail(
            p->err, QD_INVALID, "The format %s cannot hold this job: %s. Formats that can: %s.",
            format->name, objection, able ? able : "none, so change the scheme or method");
    choose_format(p, format);
    QD_AUTOFREE qd_assignment *assignment = qd_assignment_of(&p->options, &p->arch, QD_F32);
    warn_of_widths(p, assignment);
    return settle_grid(p) &&
           (!format->check_mix || format->check_mix(&p->arch, assignment, p->err)) &&
           check_runtimes(p, assignment);
}
