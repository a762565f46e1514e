#include "core/model/tensor_spec.h"

#include <stdio.h>
#include <string.h>

qd_name qd_tensor_name(const char *module, const char *suffix) {
    qd_name name;
    snprintf(name.text, sizeof name.text, "%.96s%s%.30s", module, *suffix ? "." : "", suffix);
    return name;
}

qd_name qd_layer_module(const qd_tensor_spec *spec, const char *module) {
    qd_name name;
    if (spec->in_trunk)
        snprintf(name.text, sizeof name.text, "%.*s.%s",
                 (int)(strrchr(spec->prefix, '.') - spec->prefix), spec->prefix, module);
    else if (spec->layer == QD_NO_LAYER)
        snprintf(name.text, sizeof name.text, "%s", module);
    else
        snprintf(name.text, sizeof name.text, "%.30s.%d.%.60s", spec->prefix, spec->layer, module);
    return name;
}

qd_name qd_part_module(const qd_tensor_spec *spec, int32_t part, int32_t expert) {
    const char *module = spec->parts[part].names.module;
    if (!qd_is_routed(spec))
        return qd_layer_module(spec, module);
    char routed[61];
    snprintf(routed, sizeof routed, "%.30s.%d.%.16s", spec->pool, expert, module);
    return qd_layer_module(spec, routed);
}

qd_name qd_first_module(const qd_tensor_spec *spec) {
    return qd_part_module(spec, 0, 0);
}

qd_name qd_spec_name(const qd_tensor_spec *spec) {
    return qd_tensor_name(qd_first_module(spec).text, spec->suffix);
}

bool qd_part_is_fused(const qd_tensor_spec *spec, int32_t part) {
    return part > 0 && part < spec->part_count &&
           strcmp(spec->parts[part].names.module, spec->parts[part - 1].names.module) == 0;
}

bool qd_next_module(qd_module *module, const qd_tensor_spec *spec) {
    int32_t part = module->end_part % spec->part_count;
    int32_t expert = module->expert + module->end_part / spec->part_count;
    if (expert == spec->shape.experts)
        return false;
    *module = (qd_module){.name = qd_part_module(spec, part, expert),
                          .first = module->first + module->rows,
                          .part = part,
                          .end_part = part,
                          .expert = expert};
    do
        module->rows += spec->parts[module->end_part++].rows;
    while (qd_part_is_fused(spec, module->end_part));
    return true;
}
