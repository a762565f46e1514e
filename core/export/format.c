#include "core/export/format.h"

#include <string.h>

#include "core/export/gguf.h"

const qd_artifact_format *const qd_artifact_formats[] = {&qd_compressed_tensors_format,
                                                         &qd_quantd_format, &qd_gguf_format, NULL};

const qd_artifact_format *qd_artifact_format_named(const char *name) {
    const qd_artifact_format *const *format = qd_artifact_formats;
    while (*format && (!name || strcmp((*format)->name, name) != 0))
        format++;
    return *format;
}

qd_scheme qd_adapted_scheme(const qd_artifact_format *format, qd_scheme_request request) {
    qd_scheme scheme = qd_scheme_named(request);
    if (format->adapt)
        format->adapt(&scheme);
    return scheme;
}

/* Loaders drop the zero points of routed experts. A family's own code needs transformers 4, which
 * cannot load any. */
bool qd_loads_zero_points(const qd_artifact_format *format, const qd_arch *arch) {
    return format != &qd_compressed_tensors_format ||
           (!arch->family->own_code && !arch->experts.count);
}

double qd_stored_bits(qd_typed_grid typed, int64_t cols) {
    if (typed.type->ggml_block)
        return qd_gguf_bits_per_weight(typed.type);
    qd_grid grid = typed.grid;
    bool small = grid.scaling == QD_E4M3_SCALE || grid.scaling == QD_POWER_SCALE;
    double group = (small ? 8 : 8.0 * qd_type_size(grid.scale_type)) + !grid.symmetric * grid.bits;
    return grid.bits + group / (double)qd_grid_group(grid, cols);
}

const char *qd_stored_dtype(const qd_checkpoint *source, const qd_tensor_spec *spec, int32_t part,
                            int32_t expert) {
    qd_name name = qd_tensor_name(qd_part_module(spec, part, expert).text, spec->suffix);
    const qd_tensor *tensor = qd_tensors_find(&source->tensors, name.text);
    if (!tensor)
        tensor =
            qd_tensors_find(&source->tensors, qd_spec_name(source->weights.arch.embedding).text);
    return tensor->dtype;
}

const char *qd_artifact_format_objection(const qd_artifact_format *format, const qd_recipe *recipe,
                                         const qd_arch *arch) {
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, recipe->assignment);) {
        if (qd_grid_is_float(a.grid) && !format->float_grids)
            return "it has no float grids";
        if (a.type->ggml_block && !format->ggml_types)
            return "it has none of ggml's types";
        if (a.spec->kind != QD_LINEAR && !format->packed_tables)
            return "it keeps the embedding and the head as they are";
    }
    if (qd_recipe_traits(recipe) & QD_LEAVES_TRANSFORMS && !format->transforms)
        return "it has no run-time transforms";
    return format->objection ? format->objection(arch, recipe->assignment) : NULL;
}
