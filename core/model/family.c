#include "core/model/family.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

extern const qd_family qd_llada, qd_dream, qd_llada_moe, qd_a2d_qwen2, qd_a2d_qwen3, qd_llada2,
    qd_sdar, qd_sdar_moe, qd_fast_dllm, qd_bd3lm_qwen2, qd_bd3lm_qwen3, qd_nemotron_diffusion,
    qd_diffusion_gemma, qd_megrez2, qd_llama, qd_mistral, qd_ministral3, qd_mixtral, qd_qwen2,
    qd_qwen3, qd_qwen3_moe, qd_qwen3_5, qd_qwen3_5_moe, qd_granite, qd_granite_moe, qd_granite4,
    qd_gemma3, qd_gemma4, qd_gemma4_unified, qd_phi3, qd_deepseek_v3, qd_glm4_moe_lite, qd_glm4_moe;

/* Of those that share a name, the first is taken. */
const qd_family *const qd_families[] = {&qd_llada,
                                        &qd_dream,
                                        &qd_llada_moe,
                                        &qd_a2d_qwen2,
                                        &qd_a2d_qwen3,
                                        &qd_llada2,
                                        &qd_sdar,
                                        &qd_sdar_moe,
                                        &qd_fast_dllm,
                                        &qd_bd3lm_qwen2,
                                        &qd_bd3lm_qwen3,
                                        &qd_nemotron_diffusion,
                                        &qd_diffusion_gemma,
                                        &qd_megrez2,
                                        &qd_llama,
                                        &qd_mistral,
                                        &qd_ministral3,
                                        &qd_mixtral,
                                        &qd_qwen2,
                                        &qd_qwen3,
                                        &qd_qwen3_moe,
                                        &qd_qwen3_5,
                                        &qd_qwen3_5_moe,
                                        &qd_granite,
                                        &qd_granite_moe,
                                        &qd_granite4,
                                        &qd_gemma3,
                                        &qd_gemma4,
                                        &qd_gemma4_unified,
                                        &qd_phi3,
                                        &qd_deepseek_v3,
                                        &qd_glm4_moe_lite,
                                        &qd_glm4_moe,
                                        NULL};

const char *qd_block_length_key(const json_t *config) {
    static const char *const keys[] = {"block_size", "block_length", "bd_size", "canvas_length"};
    for (size_t i = 0; i < QD_COUNT(keys); i++)
        if (qd_json_truthy(config, keys[i]))
            return keys[i];
    return NULL;
}

const qd_family *qd_family_named(const char *name) {
    QD_EACH_FAMILY (family)
        if (name && strcmp(family->name, name) == 0)
            return family;
    return NULL;
}

static bool check_fixed(const qd_family *family, const json_t *config, qd_error *err) {
    json_auto_t *fixed = json_loads(family->fixed, 0, NULL);
    json_auto_t *complete = qd_family_complete(family, config);
    const char *key;
    json_t *wanted;
    json_object_foreach (fixed, key, wanted) {
        json_t *given = json_object_get(complete, key);
        if (!given || json_is_null(given) || json_equal(given, wanted) ||
            (json_is_number(given) && json_is_number(wanted) &&
             json_number_value(given) == json_number_value(wanted)))
            continue;
        QD_AUTOFREE char *is = json_dumps(given, JSON_ENCODE_ANY);
        QD_AUTOFREE char *only = json_dumps(wanted, JSON_ENCODE_ANY);
        return qd_fail(
            err, QD_INVALID,
            "config.json sets %s to %.200s, but for %s models quantd implements only %s.", key, is,
            family->name, only);
    }
    return true;
}

const qd_family *qd_family_of(const json_t *config, qd_error *err) {
    const char *wanted =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    QD_AUTOFREE char *known = NULL;
    QD_EACH_FAMILY (family)
        for (size_t i = 0; i < QD_COUNT(family->architectures) && family->architectures[i]; i++) {
            if (wanted && strcmp(wanted, family->architectures[i]) == 0) {
                bool in_blocks = family->in_blocks && qd_json_flag(config, QD_IN_BLOCKS_KEY);
                const qd_family *found = in_blocks ? family->in_blocks : family;
                return check_fixed(found, config, err) ? found : NULL;
            }
            if (!known || !strstr(known, family->architectures[i]))
                qd_list_add(&known, family->architectures[i]);
        }
    if (qd_json_truthy(config, "text_config") && qd_json_truthy(config, "vision_config")) {
        qd_error_set(err, QD_INVALID,
                     "config.json describes a multimodal model, %.100s, that quantd does not know. "
                     "Save its language model alone, if that is one of %s.",
                     wanted ? wanted : "with no architecture", known);
        return NULL;
    }
    const char *type = qd_json_string(config, "model_type");
    qd_error_set(err, QD_INVALID,
                 "Unknown model family: config.json has the architecture %.100s and the model_type "
                 "%.100s. quantd knows %s.",
                 wanted ? wanted : "(none)", type ? type : "(none)", known);
    return NULL;
}

/* Copies a key to another name, unless that is given. */
static void respell(json_t *to, const char *key, const json_t *from, const char *other) {
    json_t *own = json_object_get(to, key), *value = json_object_get(from, other);
    if (value && (!own || json_is_null(own)))
        json_object_set(to, key, value);
}

json_t *qd_family_complete(const qd_family *family, const json_t *config) {
    json_t *complete = json_deep_copy(config);
    respell(complete, "num_experts", config, "num_local_experts");
    /* transformers 5 moved rope_scaling and rope_theta into rope_parameters. */
    respell(complete, "rope_scaling", config, "rope_parameters");
    json_t *rope = json_deep_copy(json_object_get(complete, "rope_scaling"));
    respell(rope, "rope_type", rope, "type");
    json_object_update_new(complete, rope);
    if (family->defaults)
        json_object_update_missing_new(complete, json_loads(family->defaults, 0, NULL));
    if (family->implied)
        json_object_update_new(complete, json_loads(family->implied, 0, NULL));
    return complete;
}
