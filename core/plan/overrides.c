#include "core/plan/overrides.h"

#include <fnmatch.h>
#include <strings.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/options.h"
#include "core/plan/settings.h"

enum { LONGEST_GLOB = 200 };

static const char none[] = "none";

static const qd_grid_type *ggml_type_named(const char *name) {
    for (const qd_grid_type *type = qd_grid_types; type->name; type++)
        if (type->ggml_block && strcasecmp(type->name, name) == 0)
            return type;
    return NULL;
}

/* NULL unless it is a string with no NUL in it. */
static const char *text_of(const json_t *rule, const char *key) {
    const char *text = qd_json_string(rule, key);
    return text && strlen(text) == json_string_length(json_object_get(rule, key)) ? text : NULL;
}

static bool refuse_scheme(size_t index, const char *name, qd_error *err) {
    QD_AUTOFREE char *names = qd_format("%s", none);
    for (const char *const *each = qd_scheme_names; *each; each++)
        qd_list_add(&names, *each);
    for (const qd_grid_type *type = qd_grid_types; type->name; type++)
        if (type->ggml_block)
            qd_list_add(&names, type->name);
    return qd_fail(err, QD_INVALID, "overrides[%zu].scheme must be one of %s, not \"%.100s\".",
                   index, names, name);
}

static bool is_scheme(const char *name) {
    for (const char *const *each = qd_scheme_names; *each; each++)
        if (strcmp(*each, name) == 0)
            return true;
    return strcmp(name, none) == 0 || ggml_type_named(name);
}

bool qd_overrides_check_form(const qd_job_options *options, qd_error *err) {
    size_t i;
    const json_t *rule;
    json_array_foreach (options->overrides, i, rule) {
        const char *glob = text_of(rule, "match"), *scheme = text_of(rule, "scheme");
        if (!glob || !scheme || json_object_size(rule) != 2 || strlen(glob) > LONGEST_GLOB)
            return qd_fail(err, QD_INVALID,
                           "overrides[%zu] must have just a glob of up to %d bytes and a scheme, "
                           "as in {\"match\": \"*.down_proj\", \"scheme\": \"w8a16\"}.",
                           i, LONGEST_GLOB);
        if (!is_scheme(scheme))
            return refuse_scheme(i, scheme, err);
    }
    return true;
}

const qd_grid_type *qd_overrides_ggml_type(const qd_job_options *options) {
    const qd_grid_type *type = NULL;
    for (size_t i = 0; !type && i < json_array_size(options->overrides); i++)
        type = ggml_type_named(qd_json_string(json_array_get(options->overrides, i), "scheme"));
    return type;
}

static bool matches(const json_t *rule, const char *module) {
    return fnmatch(qd_json_string(rule, "match"), module, 0) == 0;
}

/* The scheme's name, or NULL. A tied embedding goes by the head's name too. */
static const char *first_match(const qd_job_options *options, const qd_arch *arch,
                               const qd_tensor_spec *spec, const char *module) {
    bool shared = arch->tied && spec == arch->embedding;
    size_t i;
    const json_t *rule;
    json_array_foreach (options->overrides, i, rule)
        if (matches(rule, module) || (shared && matches(rule, qd_first_module(arch->head).text)))
            return qd_json_string(rule, "scheme");
    return NULL;
}

/* What a GGUF file holds in another form cannot keep its blocks. */
static bool stays_whole(const qd_job_options *options, const qd_tensor_spec *spec) {
    return spec->kind == QD_LINEAR && spec->gguf_form && qd_artifact_format_of(options)->ggml_types;
}

static bool format_quantizes(const qd_job_options *options, const qd_tensor_spec *spec) {
    return (spec->kind == QD_LINEAR && !stays_whole(options, spec)) ||
           (spec->kind != QD_LINEAR && qd_can_have_grid(spec) &&
            qd_artifact_format_of(options)->packed_tables);
}

static bool matches_tensor(const json_t *rule, const qd_tensor_spec *spec) {
    for (qd_module module = {0}; qd_next_module(&module, spec);)
        if (matches(rule, module.name.text))
            return true;
    return false;
}

static bool refuse_glob(const qd_arch *arch, const char *glob, qd_error *err) {
    QD_AUTOFREE char *names = NULL;
    int32_t count = 0;
    QD_EACH_LINEAR (spec, arch)
        for (qd_module module = {0}; qd_next_module(&module, spec) && !module.expert;)
            if (count++ < 7)
                qd_list_add(&names, module.name.text);
    return qd_fail(err, QD_INVALID,
                   "The override \"%s\" matches no module. A glob must match a whole name, such as "
                   "%s or %s.",
                   glob, names, qd_first_module(arch->head).text);
}

/* Lists of modules to ignore often name the head and the routers, so "none" may match those. */
static bool check_glob(const qd_job_options *options, const qd_arch *arch, const json_t *rule,
                       qd_error *err) {
    const char *glob = qd_json_string(rule, "match");
    const qd_tensor_spec *matched = NULL;
    QD_EACH_TENSOR (spec, arch)
        if (matches_tensor(rule, spec)) {
            if (format_quantizes(options, spec) || qd_json_is(rule, "scheme", none))
                return true;
            matched = spec;
        }
    if (!matched)
        return refuse_glob(arch, glob, err);
    return qd_fail(err, QD_INVALID, "The override \"%s\" matches only modules such as %s, %s.",
                   glob, qd_first_module(matched).text,
                   stays_whole(options, matched)
                       ? "which the format gguf does not quantize. Take it out"
                   : qd_can_have_grid(matched)
                       ? "which only the format gguf quantizes. Choose that, or take it out"
                       : "which are never quantized. Take it out");
}

static bool check_pool(const qd_job_options *options, const qd_arch *arch,
                       const qd_tensor_spec *spec, qd_error *err) {
    const char *first[QD_MAX_PARTS] = {0};
    for (qd_module module = {0}; qd_next_module(&module, spec);) {
        const char *scheme = first_match(options, arch, spec, module.name.text) ?: "";
        first[module.part] = first[module.part] ?: scheme;
        if (strcasecmp(scheme, first[module.part]) != 0)
            return qd_fail(err, QD_INVALID,
                           "The overrides tell %s from %s, but a layer's experts are stored and "
                           "run as one tensor. Match them all, as \"%s\" does.",
                           module.name.text, qd_part_module(spec, module.part, 0).text,
                           qd_part_glob(spec, module.part).text);
    }
    return true;
}

bool qd_overrides_check_matches(const qd_job_options *options, const qd_arch *arch, qd_error *err) {
    size_t i;
    const json_t *rule;
    json_array_foreach (options->overrides, i, rule)
        if (!check_glob(options, arch, rule, err))
            return false;
    QD_EACH_LINEAR (spec, arch)
        if (options->overrides && qd_is_routed(spec) && !check_pool(options, arch, spec, err))
            return false;
    return true;
}

/* The job's group and symmetry suit an override only if both are integers, with inputs that are
 * alike in being quantized or not. ggml's types have their own. */
static qd_scheme scheme_for(const qd_job_options *options, const char *name, qd_type type,
                            const qd_tensor_spec *spec) {
    const qd_artifact_format *format = qd_artifact_format_of(options);
    const qd_grid_type *ggml = ggml_type_named(name);
    if (ggml)
        return (qd_scheme){.weights = qd_plain_grid(ggml)};
    qd_scheme_request request = {
        .name = name, .group = format->group, .symmetric = true, .source_type = type};
    if (!format->ggml_types) {
        qd_scheme own = qd_scheme_named(request), job = qd_scheme_of(options, type);
        bool alike = !own.activations.bits == !job.activations.bits &&
                     (!job.weights.type || job.weights.type->takes_group);
        if (alike && qd_job_options_has(options, &options->group_size))
            request.group = options->group_size;
        else if (!own.activations.bits)
            request.group = qd_largest_group(options, spec);
        if (alike && qd_job_options_has(options, &options->symmetric))
            request.symmetric = options->symmetric;
    }
    return qd_adapted_scheme(format, request);
}

bool qd_override_of(qd_scheme *scheme, const qd_job_options *options, const qd_arch *arch,
                    qd_type type, const qd_tensor_spec *spec, int32_t part) {
    if (stays_whole(options, spec)) {
        *scheme = (qd_scheme){0};
        return true;
    }
    if (!options->overrides || !qd_is_stored(arch, spec) || !format_quantizes(options, spec))
        return false;
    const char *name = first_match(options, arch, spec, qd_part_module(spec, part, 0).text);
    if (name)
        *scheme = strcmp(name, none) == 0 ? (qd_scheme){0} : scheme_for(options, name, type, spec);
    return name != NULL;
}

static bool refuse_stack(const qd_tensor_spec *spec, const char *difference, qd_error *err) {
    QD_AUTOFREE char *names = qd_stack_names(spec);
    return qd_fail(err, QD_INVALID,
                   "%s read one input and run as one matrix, so they cannot differ in %s. Have "
                   "the overrides match them all.",
                   names, difference);
}

static bool apply_to(qd_tensor_grids *grids, const qd_job_options *options, const qd_arch *arch,
                     qd_type type, const qd_tensor_spec *spec, qd_error *err) {
    qd_grid inputs[QD_MAX_PARTS] = {grids->input, grids->input, grids->input};
    for (int32_t part = 0; part < spec->part_count; part++) {
        qd_scheme scheme;
        if (qd_override_of(&scheme, options, arch, type, spec, part)) {
            grids->parts[part] = qd_grid_for(spec, scheme);
            inputs[part] = scheme.activations;
        }
    }
    grids->input = inputs[0];
    for (int32_t part = 1; part < spec->part_count; part++) {
        if (!grids->parts[part].type != !grids->parts[0].type)
            return refuse_stack(spec, "whether they are quantized", err);
        if (inputs[part].bits != inputs[0].bits || inputs[part].levels != inputs[0].levels)
            return refuse_stack(spec, "how their activations are quantized", err);
    }
    return true;
}

bool qd_overrides_apply(qd_assignment *assignment, const qd_job_options *options,
                        const qd_arch *arch, qd_type type, qd_error *err) {
    bool ok = true;
    if (options->overrides)
        assignment->activations = (qd_grid){.symmetric = true};
    QD_EACH_TENSOR (spec, arch) {
        qd_tensor_grids *grids = &assignment->tensors[spec->index];
        ok = apply_to(grids, options, arch, type, spec, ok ? err : &(qd_error){0}) && ok;
        int32_t coarsest = assignment->activations.bits;
        if (grids->input.bits && (!coarsest || grids->input.bits < coarsest))
            assignment->activations = grids->input;
    }
    return ok;
}
