#include "core/quant/assignment.h"

#include <stdio.h>

#include "core/base/json.h"
#include "core/base/memory.h"

const char *const qd_scheme_names[] = {"w2a4", "w2a8",  "w2a16", "w3a4", "w3a8", "w3a16",
                                       "w4a4", "w4a8",  "w4a16", "w8a4", "w8a8", "w8a16",
                                       "fp8",  "nvfp4", "mxfp4", NULL};

/* The name is a grid type's, or "wBITSaBITS" for integers. */
qd_scheme qd_scheme_named(qd_scheme_request request) {
    const qd_grid_type *type = qd_grid_type_named(request.name);
    qd_grid activations = {.symmetric = true};
    if (!type) {
        char *rest;
        type = qd_integer_type((int32_t)strtol(request.name + 1, &rest, 10));
        long bits = strtol(rest + 1, NULL, 10);
        activations.bits = bits < 16 ? (int32_t)bits : 0;
    } else if (type->layout == QD_FP8_LAYOUT) {
        activations = type->grid;
    }
    qd_typed_grid weights = qd_plain_grid(type);
    if (type->takes_group)
        weights.grid.group = request.group;
    if (type->takes_zero_points)
        weights.grid.symmetric = request.symmetric;
    if (type->scales_like_source)
        weights.grid.scale_type = request.source_type;
    weights.grid.full_range = type->trainable && !activations.bits;
    return (qd_scheme){.weights = weights, .activations = activations};
}

qd_assignment *qd_assignment_new(const qd_arch *arch) {
    return qd_alloc(1,
                    sizeof(qd_assignment) + (size_t)arch->tensor_count * sizeof(qd_tensor_grids));
}

qd_typed_grid qd_grid_for(const qd_tensor_spec *spec, qd_scheme scheme) {
    qd_typed_grid chosen = scheme.weights;
    while (chosen.type && chosen.type->ggml_block && spec->shape.cols % chosen.type->ggml_block) {
        const qd_grid_type *fallback = qd_grid_type_named(chosen.type->fallback);
        chosen = fallback ? qd_plain_grid(fallback) : (qd_typed_grid){0};
    }
    if (scheme.shared_expert_bits && spec->expert == QD_SHARED_EXPERT) {
        chosen.type = qd_integer_type(scheme.shared_expert_bits);
        chosen.grid.bits = scheme.shared_expert_bits;
    }
    return chosen;
}

qd_name qd_part_glob(const qd_tensor_spec *spec, int32_t part) {
    if (!qd_is_routed(spec))
        return qd_part_module(spec, part, 0);
    char routed[61];
    snprintf(routed, sizeof routed, "%.30s.*.%.16s", spec->pool, spec->parts[part].names.module);
    return qd_layer_module(spec, routed);
}

char *qd_stack_names(const qd_tensor_spec *spec) {
    char *names = NULL;
    for (int32_t part = 0; part < spec->part_count; part++)
        if (!qd_part_is_fused(spec, part))
            qd_list_add(&names, qd_part_glob(spec, part).text);
    return names;
}

qd_assignment *qd_assign(const qd_arch *arch, qd_scheme scheme) {
    qd_assignment *assignment = qd_assignment_new(arch);
    assignment->nominal = scheme.weights;
    assignment->activations = scheme.activations;
    QD_EACH_LINEAR (spec, arch) {
        if (scheme.experts_only && spec->expert == QD_NO_EXPERT)
            continue;
        qd_tensor_grids *grids = &assignment->tensors[spec->index];
        grids->input = scheme.activations;
        for (int32_t part = 0; part < spec->part_count; part++)
            grids->parts[part] = qd_grid_for(spec, scheme);
    }
    return assignment;
}

bool qd_has_one_grid(const qd_tensor_grids *grids, const qd_tensor_spec *spec) {
    for (int32_t part = 1; part < spec->part_count; part++)
        if (!qd_grids_equal(grids->parts[0], grids->parts[part]))
            return false;
    return true;
}

bool qd_next_assigned(qd_assigned *a, const qd_arch *arch, const qd_assignment *assignment) {
    const qd_tensor_spec *spec = a->spec ? a->spec : arch->tensors;
    int32_t part = a->spec ? a->part + 1 : 0;
    for (; spec < arch->tensors + arch->tensor_count; spec++, part = 0) {
        const qd_tensor_grids *grids = qd_grids_of(assignment, spec);
        if (!grids || part == spec->part_count)
            continue;
        *a = (qd_assigned){.spec = spec,
                           .part = part,
                           .type = grids->parts[part].type,
                           .grid = grids->parts[part].grid,
                           .input = grids->input,
                           .weights =
                               spec->parts[part].rows * spec->shape.experts * spec->shape.cols};
        return true;
    }
    return false;
}

bool qd_quantizes_any(const qd_arch *arch, const qd_assignment *assignment) {
    return qd_next_assigned(&(qd_assigned){0}, arch, assignment);
}

const qd_tensor_spec *qd_group_misfit(const qd_arch *arch, const qd_assignment *assignment,
                                      int32_t group) {
    for (qd_assigned a = {0}; group && qd_next_assigned(&a, arch, assignment);)
        if (a.spec->shape.cols % group)
            return a.spec;
    return NULL;
}

static bool refuse_group(const qd_arch *arch, const qd_assignment *assignment, qd_assigned a,
                         qd_error *err) {
    QD_AUTOFREE char *fitting = qd_format("0 (whole rows)");
    for (int32_t size = 8; size <= 1024; size += 8)
        if (!qd_group_misfit(arch, assignment, size)) {
            QD_AUTOFREE char *text = qd_format("%d", size);
            qd_list_add(&fitting, text);
        }
    return qd_fail(
        err, QD_INVALID,
        "group_size %d does not divide the %ld columns of %s. Sizes that fit this model: %s.",
        a.grid.group, a.spec->shape.cols, qd_first_module(a.spec).text, fitting);
}

/* A module is stored on one grid, and a pool's experts are solved as one stack. */
static bool grids_fit_parts(const qd_assignment *assignment, qd_assigned a) {
    const qd_typed_grid *parts = assignment->tensors[a.spec->index].parts;
    bool joined = qd_part_is_fused(a.spec, a.part) || (a.part && qd_is_routed(a.spec));
    return !joined || qd_grids_equal(parts[a.part - 1], parts[a.part]);
}

bool qd_assignment_check(const qd_arch *arch, const qd_assignment *assignment, qd_error *err) {
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, assignment);) {
        if (a.spec->shape.cols % qd_grid_group(a.grid, a.spec->shape.cols))
            return refuse_group(arch, assignment, a, err);
        if (!grids_fit_parts(assignment, a)) {
            QD_AUTOFREE char *names = qd_stack_names(a.spec);
            return qd_fail(err, QD_INVALID,
                           "All of %s must have one grid. Have the overrides match them all.",
                           names);
        }
    }
    return true;
}

/* Only what a job may choose is written beside the type's name. */
static json_t *weights_to_json(qd_typed_grid weights) {
    qd_grid grid = weights.grid;
    if (!weights.type)
        return json_null();
    return json_pack("{s:s, s:i, s:b, s:b, s:i}", "type", weights.type->name, "group_size",
                     grid.group, "symmetric", grid.symmetric, "full_range", grid.full_range,
                     "scale_type", grid.scale_type);
}

static json_t *input_to_json(qd_grid grid) {
    return json_pack("{s:i, s:b, s:b}", "bits", grid.bits, "float", grid.levels != QD_INTEGERS,
                     "full_range", grid.full_range);
}

json_t *qd_assignment_to_json(const qd_arch *arch, const qd_assignment *assignment) {
    json_t *tensors = json_object();
    QD_EACH_TENSOR (spec, arch) {
        const qd_tensor_grids *grids = qd_grids_of(assignment, spec);
        if (!grids)
            continue;
        json_t *parts = json_array();
        for (int32_t part = 0; part < spec->part_count; part++)
            json_array_append_new(parts, weights_to_json(grids->parts[part]));
        json_object_set_new(
            tensors, qd_first_module(spec).text,
            json_pack("{s:o, s:o}", "parts", parts, "input", input_to_json(grids->input)));
    }
    return json_pack("{s:o, s:o, s:o*, s:o}", "nominal", weights_to_json(assignment->nominal),
                     "activations", input_to_json(assignment->activations), "budgeted",
                     assignment->budgeted ? json_true() : NULL, "tensors", tensors);
}

static bool read_weights(qd_typed_grid *weights, const json_t *json) {
    const qd_grid_type *type = qd_grid_type_named(qd_json_string(json, "type"));
    if (!type)
        return false;
    *weights = qd_plain_grid(type);
    if (type->takes_group && json_object_get(json, "group_size"))
        weights->grid.group = (int32_t)qd_json_integer(json, "group_size");
    if (type->takes_zero_points)
        weights->grid.symmetric = qd_json_flag(json, "symmetric");
    if (type->scales_like_source)
        weights->grid.scale_type = (qd_type)qd_json_integer(json, "scale_type");
    weights->grid.full_range = qd_json_flag(json, "full_range");
    return true;
}

static qd_grid input_of(const json_t *json) {
    return (qd_grid){.bits = (int32_t)qd_json_integer(json, "bits"),
                     .symmetric = true,
                     .full_range = qd_json_flag(json, "full_range"),
                     .levels = qd_json_flag(json, "float") ? QD_E4M3 : QD_INTEGERS};
}

qd_assignment *qd_assignment_from_json(const qd_arch *arch, const json_t *json, qd_error *err) {
    qd_assignment *assignment = qd_assignment_new(arch);
    const json_t *nominal = json_object_get(json, "nominal");
    bool known = json_is_null(nominal) || read_weights(&assignment->nominal, nominal);
    assignment->budgeted = qd_json_flag(json, "budgeted");
    assignment->activations = input_of(json_object_get(json, "activations"));
    QD_EACH_TENSOR (spec, arch) {
        json_t *entry =
            json_object_get(json_object_get(json, "tensors"), qd_first_module(spec).text);
        qd_tensor_grids *grids = &assignment->tensors[spec->index];
        for (int32_t part = 0; entry && part < spec->part_count; part++)
            known &= read_weights(&grids->parts[part],
                                  json_array_get(json_object_get(entry, "parts"), (size_t)part));
        grids->input = input_of(json_object_get(entry, "input"));
    }
    if (!known)
        qd_error_set(err, QD_INVALID, "The job's stored grids are damaged. Submit it again.");
    if (known && qd_assignment_check(arch, assignment, err))
        return assignment;
    free(assignment);
    return NULL;
}
