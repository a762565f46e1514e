#include "core/export/config.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/config_text.h"

static json_t *config_of(const qd_export *export) {
    static const char *const type_keys[] = {"dtype", "torch_dtype"};
    const qd_checkpoint *source = export->source;
    json_t *config = json_deep_copy(source->config);
    qd_config_set_flag(config, export->arch->family->keys->tied, export->arch->tied);
    QD_EACH_LINEAR (spec, export->arch)
        if (spec->bias.key && spec->slot == 0)
            qd_config_set_flag(
                config, spec->bias.key,
                qd_tensors_find(&source->tensors,
                                qd_tensor_name(qd_first_module(spec).text, "bias").text));
    for (size_t i = 0; i < QD_COUNT(type_keys); i++)
        if (json_object_get(config, type_keys[i]))
            qd_config_set(config, type_keys[i], json_string(qd_type_torch_name(source->type)));
    json_object_set_new(config, "quantization_config",
                        json_pack("{s:s, s:i}", "quant_method", export->format->name,
                                  "format_version", QD_FORMAT_VERSION));
    if (export->format->configure)
        export->format->configure(config, export);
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
