#include "core/model/wrapper.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

static const qd_module_names llava_modules = {.embedding = "language_model.model.embed_tokens",
                                              .final_norm = "language_model.model.norm",
                                              .head = "language_model.lm_head",
                                              .layer = "language_model.model.layers"};

static const struct qd_renamed_start llava_renames[] = {
    {"model.language_model.", "language_model.model."},
    {"model.", ""},
    {"lm_head.", "language_model.lm_head."},
    {NULL}};

static const qd_module_names nested_modules = {.embedding = "model.language_model.embed_tokens",
                                               .final_norm = "model.language_model.norm",
                                               .head = "lm_head",
                                               .layer = "model.language_model.layers"};

static const qd_module_names decoder_modules = {.embedding = "model.decoder.embed_tokens",
                                                .final_norm = "model.decoder.norm",
                                                .head = "lm_head",
                                                .layer = "model.decoder.layers"};

static const qd_wrapper wrappers[] = {
    {"DiffusionGemmaForBlockDiffusion",
     "diffusion_gemma",
     {"diffusion-gemma"},
     &decoder_modules,
     .twin = {"model.encoder.language_model.", "model.decoder."}},
    {"Qwen3_5ForConditionalGeneration", "qwen3_5", {"qwen3.5"}, &nested_modules},
    {"Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", {"qwen3.5-moe"}, &nested_modules},
    {"Gemma4ForConditionalGeneration", "gemma4", {"gemma4"}, &nested_modules},
    {"Gemma4UnifiedForConditionalGeneration",
     "gemma4_unified",
     {"gemma4-unified"},
     &nested_modules},
    {"Gemma3ForConditionalGeneration", "gemma3", {"gemma3"}, &llava_modules, llava_renames},
    {"Mistral3ForConditionalGeneration",
     "mistral3",
     {"mistral", "ministral3"},
     &llava_modules,
     llava_renames},
};

static const qd_family *text_family(const qd_wrapper *wrapper, const json_t *text) {
    const char *type = qd_json_string(text, "model_type");
    for (size_t i = 0; json_is_object(text) && i < QD_COUNT(wrapper->families); i++) {
        const qd_family *family = qd_family_named(wrapper->families[i]);
        if (family && (!type || strcmp(type, family->types[0]) == 0))
            return family;
    }
    return NULL;
}

/* One with code of its own may compute anything. */
const qd_wrapper *qd_wrapper_of(const json_t *config) {
    const char *class =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    for (const qd_wrapper *w = wrappers; w < wrappers + QD_COUNT(wrappers); w++)
        if (qd_json_is(config, "model_type", w->type) &&
            (!class || strcmp(class, w->architecture) == 0) &&
            !json_object_size(json_object_get(config, "auto_map")) &&
            text_family(w, json_object_get(config, "text_config")))
            return w;
    return NULL;
}

json_t *qd_text_config(const json_t *config) {
    static const char *const outer_keys[] = {"tie_word_embeddings", "eos_token_id",
                                             "canvas_length"};
    const qd_wrapper *wrapper = qd_wrapper_of(config);
    if (!wrapper)
        return json_deep_copy(config);
    json_t *text = json_deep_copy(json_object_get(config, "text_config"));
    json_object_set_new(text, "architectures",
                        json_pack("[s]", text_family(wrapper, text)->architectures[0]));
    for (size_t i = 0; i < QD_COUNT(outer_keys); i++) {
        json_t *value = json_object_get(config, outer_keys[i]);
        if (value && !json_is_null(value))
            json_object_set(text, outer_keys[i], value);
    }
    return text;
}

/* The type and the tie are looked for in text_config or beside it, depending on the loader. */
void qd_config_set(json_t *config, const char *key, json_t *value) {
    bool wrapped = qd_wrapper_of(config);
    if (wrapped)
        json_object_set(json_object_get(config, "text_config"), key, value);
    if (!wrapped || strstr(key, "dtype") || strcmp(key, "tie_word_embeddings") == 0)
        json_object_set(config, key, value);
    json_decref(value);
}

void qd_config_set_flag(json_t *config, const char *key, bool truth) {
    if (qd_wrapper_of(config) || qd_json_flag(config, key) != truth)
        qd_config_set(config, key, json_boolean(truth));
}
