#include "core/model/family.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

static const qd_config_keys olmo_keys = {
    "n_layers",   "d_model",        "mlp_hidden_size",     "n_heads",
    "n_kv_heads", "embedding_size", "max_sequence_length", "weight_tying"};

static const qd_config_keys llama_keys = {
    "num_hidden_layers",   "hidden_size", "intermediate_size",       "num_attention_heads",
    "num_key_value_heads", "vocab_size",  "max_position_embeddings", "tie_word_embeddings"};

static const qd_module_names olmo_modules = {
    .embedding = "model.transformer.wte",
    .final_norm = "model.transformer.ln_f",
    .head = "model.transformer.ff_out",
    .layer = "model.transformer.blocks",
    .attention_norm = "attn_norm",
    .qkv = {"q_proj", "k_proj", "v_proj"},
    .out = "attn_out",
    .mlp_norm = "ff_norm",
    .mlp = {"ff_proj", "up_proj", "ff_out"},
};

static const qd_module_names llama_modules = {
    .embedding = "model.embed_tokens",
    .final_norm = "model.norm",
    .head = "lm_head",
    .layer = "model.layers",
    .attention_norm = "input_layernorm",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .out = "self_attn.o_proj",
    .mlp_norm = "post_attention_layernorm",
    .mlp = {"mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"},
};

#define JSON(...) #__VA_ARGS__

// clang-format off
static const char olmo_fixed[] = JSON({
    "block_type": "llama", "block_group_size": 1, "activation_type": "silu",
    "layer_norm_type": "rms", "layer_norm_with_affine": true, "bias_for_layer_norm": false,
    "attention_layer_norm": false, "rope": true, "alibi": false, "input_emb_norm": false,
    "scale_logits": false, "multi_query_attention": false, "clip_qkv": null});

static const char dream_fixed[] = JSON({
    "hidden_act": "silu", "use_sliding_window": false, "use_mrope": false, "rope_scaling": null});

const qd_family qd_families[] = {
    {"llada", {"LLaDAModelLM"}, &olmo_keys, &olmo_modules, olmo_fixed, "low_confidence"},
    {"dream", {"DreamModel"}, &llama_keys, &llama_modules, dream_fixed, "entropy", .shift = true},
};
// clang-format on

const size_t qd_family_count = QD_COUNT(qd_families);

static bool check_fixed(const qd_family *family, const json_t *config, qd_error *err) {
    json_auto_t *fixed = json_loads(family->fixed, 0, NULL);
    const char *key;
    json_t *wanted;
    json_object_foreach (fixed, key, wanted) {
        json_t *given = json_object_get(config, key);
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
    for (const qd_family *family = qd_families; family < qd_families + qd_family_count; family++)
        for (size_t i = 0; i < QD_COUNT(family->architectures) && family->architectures[i]; i++) {
            if (wanted && strcmp(wanted, family->architectures[i]) == 0)
                return check_fixed(family, config, err) ? family : NULL;
            qd_list_add(&known, family->architectures[i]);
        }
    const char *type = qd_json_string(config, "model_type");
    qd_error_set(err, QD_INVALID,
                 "Unknown model family: config.json has the architecture %.100s and the model_type "
                 "%.100s. quantd knows %s.",
                 wanted ? wanted : "(none)", type ? type : "(none)", known);
    return NULL;
}
