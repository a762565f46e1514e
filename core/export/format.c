#include "core/export/format.h"

#include <string.h>

const qd_artifact_format *const qd_artifact_formats[] = {&qd_compressed_tensors_format,
                                                         &qd_quantd_format, &qd_gguf_format, NULL};

const qd_artifact_format *qd_artifact_format_named(const char *name) {
    const qd_artifact_format *const *format = qd_artifact_formats;
    while (*format && (!name || strcmp((*format)->name, name) != 0))
        format++;
    return *format;
}

const char *qd_artifact_format_objection(const qd_artifact_format *format, const qd_recipe *recipe,
                                         const qd_arch *arch) {
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, recipe->assignment);) {
        if (a.grid.levels && !format->float_grids)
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
