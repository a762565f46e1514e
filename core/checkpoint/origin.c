#include "core/checkpoint/origin.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/checkpoint/adapter.h"
#include "core/checkpoint/identity.h"
#include "core/checkpoint/inventory.h"

static bool has_adapter(const char *folder) {
    return qd_folder_has(folder, QD_ADAPTER_CONFIG) || qd_folder_has(folder, QD_ADAPTER_WEIGHTS);
}

bool qd_origin_is_adapter(const char *folder) {
    return has_adapter(folder) && !qd_folder_has(folder, "model.safetensors") &&
           !qd_folder_has(folder, "model.safetensors.index.json");
}

const char *qd_origin_tokenizer_folder(qd_origin origin) {
    return origin.adapter && qd_adapter_has_tokenizer(origin.adapter) ? origin.adapter
                                                                      : origin.folder;
}

const char *qd_origin_generation_folder(qd_origin origin) {
    return origin.adapter && qd_folder_has(origin.adapter, "generation_config.json")
               ? origin.adapter
               : origin.folder;
}

static bool check_roles(qd_origin origin, qd_error *err) {
    if (qd_origin_is_adapter(origin.folder))
        return qd_fail(err, QD_INVALID,
                       "This is a LoRA adapter. Give it as `adapter`, and name its base model as "
                       "`checkpoint`.");
    if (origin.adapter && !has_adapter(origin.adapter))
        return qd_fail(err, QD_INVALID,
                       "`adapter` names a folder with no " QD_ADAPTER_CONFIG
                       ". Give it one that PEFT saved.");
    return !origin.adapter || !has_adapter(origin.folder) ||
           qd_fail(err, QD_INVALID,
                   "The checkpoint has an adapter of its own, and `adapter` names another. Take "
                   "the first out of its folder, or merge it beforehand.");
}

static bool read_config(qd_checkpoint *c, qd_origin origin, qd_error *err) {
    json_auto_t *given = qd_config_load(origin.folder, err);
    c->quantization = json_incref(qd_config_quantization(given));
    if (given)
        c->config = origin.tentative && !origin.family
                        ? qd_config_resolve_tentatively(given, c->warnings, &c->undecided, err)
                        : qd_config_resolve(given, origin.family, c->warnings, err);
    return c->config && qd_arch_parse(&c->weights.arch, c->config, err);
}

static bool merge_adapter(qd_checkpoint *c, qd_origin origin, qd_error *err) {
    if (!origin.adapter && !has_adapter(origin.folder))
        return true;
    if (!origin.adapter)
        json_array_append_new(c->warnings, json_string("The folder has a LoRA adapter, which is "
                                                       "merged into the weights beside it."));
    c->adapter = qd_adapter_open(origin.adapter ? origin.adapter : origin.folder, err);
    return c->adapter && qd_adapter_apply(c->adapter, c, err) &&
           (!origin.adapter || !qd_origin_is_adapter(origin.adapter) ||
            qd_carried_find(c, origin.adapter, NULL, err));
}

/* The tensors decide whether the head is tied, and an adapter may have resized the embedding. */
static bool correct_config(qd_checkpoint *c, qd_error *err) {
    qd_arch *arch = &c->weights.arch;
    const qd_config_keys *keys = arch->family->keys;
    qd_name embedding = qd_spec_name(arch->embedding);
    json_int_t rows = qd_tensors_find(&c->tensors, embedding.text)->shape[0];
    if (rows != arch->vocabulary) {
        qd_config_set(c->config, keys->vocabulary, json_integer(rows));
        qd_config_set(c->config, "vocab_size", json_integer(rows)); /* LLaDA has both */
    }
    qd_config_set_flag(c->config, keys->tied, arch->tied);
    qd_arch_free(arch);
    return qd_arch_parse(arch, c->config, err);
}

qd_checkpoint *qd_origin_open(qd_origin origin, qd_error *err) {
    qd_checkpoint *c = qd_checkpoint_new();
    json_auto_t *files = check_roles(origin, err) && read_config(c, origin, err)
                             ? qd_weight_files(origin.folder, err)
                             : NULL;
    if (!files || !qd_tensors_add_files(&c->stored, origin.folder, files, err) ||
        !qd_inventory_take(c, err) || !merge_adapter(c, origin, err) || !correct_config(c, err) ||
        !qd_arch_read_end_tokens(&c->weights.arch, qd_origin_generation_folder(origin), err) ||
        !qd_carried_find(c, origin.folder, files, err)) {
        qd_weights_close(&c->weights);
        return NULL;
    }
    qd_carried_list(c);
    c->type = qd_tensors_type(&c->tensors);
    return c;
}
