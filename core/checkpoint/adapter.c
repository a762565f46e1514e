/* Opens an adapter. adapter_apply.c fits it to a base model. */
#include "core/checkpoint/adapter.h"

#include "core/base/json.h"
#include "core/base/json_limits.h"
#include "core/base/memory.h"
#include "core/checkpoint/inventory.h"
#include "core/checkpoint/merge.h"

#define PREFIX "base_model.model."

bool qd_adapter_has_tokenizer(const char *folder) {
    return qd_folder_has(folder, "tokenizer.json") || qd_folder_has(folder, "vocab.json") ||
           qd_folder_has(folder, "tokenizer.model") || qd_folder_has(folder, "tekken.json") ||
           qd_folder_has(folder, "tiktoken.model");
}

static bool check_files(const char *folder, qd_error *err) {
    static const char *const settings[] = {"tokenizer_config.json", "chat_template.jinja",
                                           "added_tokens.json"};
    if (!qd_folder_has(folder, QD_ADAPTER_CONFIG))
        return qd_fail(err, QD_INVALID,
                       "There is an " QD_ADAPTER_WEIGHTS ", but no " QD_ADAPTER_CONFIG
                       ". Add it, or delete the first if the adapter is already merged.");
    if (!qd_folder_has(folder, QD_ADAPTER_WEIGHTS))
        return qd_fail(err, QD_INVALID,
                       "There is an " QD_ADAPTER_CONFIG ", but no " QD_ADAPTER_WEIGHTS
                       ". Pickles (.bin) are never opened: save the adapter as safetensors. If it "
                       "is already merged, delete " QD_ADAPTER_CONFIG ".");
    for (size_t i = 0; i < QD_COUNT(settings); i++)
        if (qd_folder_has(folder, settings[i]) && !qd_adapter_has_tokenizer(folder))
            return qd_fail(err, QD_INVALID,
                           "The adapter has a %s, but no tokenizer.json. Save its whole tokenizer "
                           "beside it, or delete that file to use the base model's.",
                           settings[i]);
    return true;
}

/* A bare state dict still has the adapter's name, "default", in its keys. */
static bool name_tensors(qd_adapter *adapter, qd_error *err) {
    const qd_tensors *stored = &adapter->stored;
    for (const qd_tensor *t = stored->items; t && t < stored->items + stored->count; t++) {
        qd_type type;
        if (!t->size)
            return qd_fail(err, QD_INVALID,
                           "The adapter's %s is empty, as when a sharded run saves without "
                           "gathering its weights. Save it again.",
                           t->name);
        if (!qd_tensor_type(t, &type))
            return qd_fail(err, QD_INVALID,
                           "The adapter's %s is %s. Save it in bf16, fp16 or fp32.", t->name,
                           t->dtype);
        QD_AUTOFREE char *bare = qd_name_unwrapped(t->name);
        const char *prefix = strstr(bare, PREFIX);
        QD_AUTOFREE char *name = qd_format("%s.", prefix ? prefix + strlen(PREFIX) : bare);
        qd_name_drop(name, "default.");
        name[*name ? strlen(name) - 1 : 0] = '\0';
        if (qd_name_ends(name, ".lora_magnitude_vector.weight"))
            *strrchr(name, '.') = '\0';
        qd_tensors_put(&adapter->tensors, name, *t);
    }
    return stored->count ||
           qd_fail(err, QD_INVALID, QD_ADAPTER_WEIGHTS " has no tensors. Save the adapter again.");
}

qd_adapter *qd_adapter_open(const char *folder, qd_error *err) {
    QD_AUTOFREE char *config = qd_format("%s/" QD_ADAPTER_CONFIG, folder);
    QD_AUTOFREE char *weights = qd_format("%s/" QD_ADAPTER_WEIGHTS, folder);
    qd_adapter *adapter = QD_NEW(qd_adapter, 1);
    /* The kind comes first, since other kinds have other files. */
    bool ok = !qd_path_exists(config) ||
              ((adapter->config = qd_json_load_within(config, 0, QD_JSON_SETTINGS, err)) &&
               (adapter->rules = qd_lora_rules_new(adapter->config, err)));
    if (ok && check_files(folder, err) && qd_tensors_add_file(&adapter->stored, weights, err) &&
        name_tensors(adapter, err))
        return adapter;
    qd_adapter_free(adapter);
    return NULL;
}

void qd_adapter_free(qd_adapter *adapter) {
    if (!adapter)
        return;
    for (size_t i = 0; i < adapter->merge_count; i++)
        qd_merge_free(adapter->merges[i]);
    free(adapter->merges);
    qd_tensors_close(&adapter->tensors);
    qd_tensors_close(&adapter->stored);
    qd_lora_rules_free(adapter->rules);
    json_decref(adapter->config);
    free(adapter);
}

json_t *qd_adapter_describe(const char *folder, qd_error *err) {
    qd_adapter *adapter = qd_adapter_open(folder, err);
    json_t *description = NULL;
    if (adapter && qd_tensors_check_finite(&adapter->tensors, err))
        description = json_pack("{s:{s:s, s:I, s:s*}, s:I, s:s}", "adapter", "type",
                                qd_json_flag(adapter->config, "use_dora") ? "dora" : "lora", "rank",
                                (json_int_t)qd_lora_rank(adapter->rules, ""), "base",
                                qd_json_string(adapter->config, "base_model_name_or_path"),
                                "parameters", (json_int_t)qd_tensors_values(&adapter->tensors),
                                "dtype", qd_type_torch_name(qd_tensors_type(&adapter->tensors)));
    qd_adapter_free(adapter);
    return description;
}
