#include "core/export/config.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/config_text.h"
#include "core/export/packed.h"

static json_t *arguments_of(qd_grid grid, bool activations) {
    bool two_level = grid.scaling == QD_E4M3_SCALE;
    return json_pack("{s:i, s:s, s:b, s:s, s:o?, s:b, s:s*}", "num_bits", grid.bits, "type",
                     grid.levels ? "float" : "int", "symmetric", grid.symmetric, "strategy",
                     activations  ? "token"
                     : two_level  ? "tensor_group"
                     : grid.group ? "group"
                                  : "channel",
                     "group_size", grid.group ? json_integer(grid.group) : NULL, "dynamic",
                     activations, "scale_dtype",
                     two_level                        ? "torch.float8_e4m3fn"
                     : grid.scaling == QD_POWER_SCALE ? "torch.uint8"
                                                      : NULL);
}

/* A pool's modules go by a pattern, since there are thousands. */
static void add_targets(json_t *targets, const qd_arch *arch, qd_shape shape) {
    qd_slice slice;
    if (qd_site_is_routed(shape.site)) {
        if (shape.site == QD_EXPERT_DOWN)
            json_array_append_new(
                targets, json_sprintf("re:.*layers\\.%d\\.[a-z_]+\\.experts\\..*", shape.layer));
        return;
    }
    for (int i = 0; qd_arch_slice(&slice, arch, shape, i); i++)
        json_array_append_new(targets, json_string(slice.module.text));
}

/* One width for every linear is the common case, which every loader knows as the target "Linear".
 * Otherwise each group lists its modules, so that no two overlap. */
static json_t *groups_of(const qd_scheme *scheme, const qd_arch *arch) {
    bool uniform = !scheme->experts_only && !scheme->always_on_bits;
    json_t *groups = json_object();
    for (qd_shape shape = {0}; qd_arch_next_shape(arch, &shape);) {
        qd_grid grid = qd_scheme_grid(scheme, arch, shape);
        const char *key = grid.bits == scheme->weights.bits ? "group_0" : "group_1";
        if (grid.bits && !json_object_get(groups, key))
            json_object_set_new(
                groups, key,
                json_pack("{s:[s*], s:o, s:o?, s:s}", "targets", uniform ? "Linear" : NULL,
                          "weights", arguments_of(grid, false), "input_activations",
                          scheme->activations.bits ? arguments_of(scheme->activations, true) : NULL,
                          "format", qd_layout_name(grid, scheme->activations)));
        if (grid.bits && !uniform)
            add_targets(json_object_get(json_object_get(groups, key), "targets"), arch, shape);
    }
    return groups;
}

/* A runtime that builds a module for carried tensors must not take it for a quantized one. */
static void add_carried(json_t *ignored, const json_t *carried) {
    size_t i;
    json_t *tensor;
    json_array_foreach (carried, i, tensor) {
        const char *name = json_string_value(tensor), *dot = strrchr(name, '.');
        if (dot && strcmp(dot, ".weight") == 0)
            json_array_append_new(ignored, json_stringn(name, (size_t)(dot - name)));
    }
}

static json_t *ignored_of(const qd_export *export) {
    const qd_scheme *scheme = export->scheme;
    const qd_arch *arch = export->arch;
    json_t *ignored = json_pack("[s]", arch->family->modules->head);
    for (int32_t layer = 0; layer < arch->layers; layer++)
        if (arch->routes[layer])
            json_array_append_new(
                ignored,
                json_string(qd_layer_module(arch, layer, arch->family->experts->router).text));
    for (qd_shape shape = {0}; qd_arch_next_shape(arch, &shape);)
        if (!qd_scheme_grid(scheme, arch, shape).bits)
            add_targets(ignored, arch, shape);
    add_carried(ignored, export->source->carried);
    return ignored;
}

static json_t *quantization_of(const qd_export *export) {
    const qd_scheme *scheme = export->scheme;
    if (export->format != QD_COMPRESSED_TENSORS)
        return json_pack("{s:s, s:i}", "quant_method", qd_format_names[export->format],
                         "format_version", QD_FORMAT_VERSION);
    return json_pack("{s:s, s:s, s:s, s:o, s:o}", "quant_method", "compressed-tensors", "format",
                     qd_layout_name(scheme->weights, scheme->activations), "quantization_status",
                     "compressed", "config_groups", groups_of(scheme, export->arch), "ignore",
                     ignored_of(export));
}

static void correct_flag(json_t *config, const char *key, bool truth) {
    if (qd_json_flag(config, key) != truth)
        json_object_set_new(config, key, json_boolean(truth));
}

static bool has_bias(const qd_export *export, qd_site site) {
    qd_name module = qd_first_module(export->arch, qd_arch_shape(export->arch, 0, site));
    return qd_tensors_find(&export->source->tensors, qd_tensor_name(module.text, "bias").text);
}

/* Loaders run the model in this type. compressed-tensors unpacks 4-bit floats only to bf16, and the
 * other tensors must match them. */
static void set_type(json_t *config, const qd_export *export) {
    static const char *const keys[] = {"dtype", "torch_dtype"};
    bool fp4 = export->scheme->weights.levels == QD_E2M1;
    const char *type = qd_type_torch_name(fp4 ? QD_BF16 : export->source->type);
    for (size_t i = 0; i < QD_COUNT(keys); i++)
        if (json_object_get(config, keys[i]) || (fp4 && export->source->type != QD_BF16))
            json_object_set_new(config, keys[i], json_string(type));
}

static json_t *config_of(const qd_export *export) {
    json_t *config = json_deep_copy(export->source->config);
    correct_flag(config, export->arch->family->keys->tied, export->arch->tied);
    if (strcmp(export->arch->family->name, "llama") == 0) {
        correct_flag(config, "attention_bias", has_bias(export, QD_QKV));
        correct_flag(config, "mlp_bias", has_bias(export, QD_DOWN));
    }
    set_type(config, export);
    json_object_set_new(config, "quantization_config", quantization_of(export));
    /* transformers passes over a quant_method that it does not know, and would give a model with
     * random weights. It refuses this file name, and quotes it. */
    if (export->format == QD_QUANTD_FORMAT)
        json_object_set_new(config, "transformers_weights",
                            json_string("none: load this model with its quantd_loader.py"));
    return config;
}

bool qd_config_write(const qd_export *export, qd_error *err) {
    QD_AUTOFREE char *source_path = qd_format("%s/config.json", export->origin.folder);
    QD_AUTOFREE char *source = qd_file_read_text(source_path, err);
    if (!source)
        return false;
    /* The source's numbers must not change, even those that take all 17 digits. */
    json_auto_t *config = config_of(export);
    QD_AUTOFREE char *brief = qd_json_text(config);
    QD_AUTOFREE char *exact = json_dumps(config, JSON_INDENT(2));
    json_auto_t *reread = json_loads(brief, 0, NULL);
    qd_text clean = {0}, untagged = {0};
    qd_config_text_add_public(&clean, qd_view_of(json_equal(reread, config) ? brief : exact));
    qd_config_text_add_untagged(&untagged, qd_text_view(&clean));
    /* NaN and Infinity are spelled as the source spells them. */
    qd_text text = strstr(source, "\"__float__\"") ? clean : untagged;
    QD_AUTOFREE char *path = qd_format("%s/config.json", export->folder);
    bool ok = qd_file_write(path, text.bytes, text.size, err);
    free(clean.bytes);
    free(untagged.bytes);
    return ok;
}
