#include "core/model/family.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

static const qd_config_keys olmo_keys = {"n_layers",    "d_model",        "n_heads",
                                         "n_kv_heads",  "embedding_size", "max_sequence_length",
                                         "weight_tying"};

static const qd_config_keys llama_keys = {"num_hidden_layers",   "hidden_size",
                                          "num_attention_heads", "num_key_value_heads",
                                          "vocab_size",          "max_position_embeddings",
                                          "tie_word_embeddings"};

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
    .qk_norms = {"self_attn.q_norm", "self_attn.k_norm"},
};

#define LLAMA &llama_keys, &llama_modules
#define PROJECTIONS                                                                                \
    "mlp.experts", {                                                                               \
        "gate_proj", "up_proj", "down_proj"                                                        \
    }

// clang-format off
static const qd_expert_names
    llada_experts = {"num_experts", "expert_intermediate_size", "mlp.gate", NULL, PROJECTIONS},
    qwen_experts = {"num_experts", "moe_intermediate_size", "mlp.gate", NULL, PROJECTIONS},
    mixtral_experts = {"num_experts", "intermediate_size", "block_sparse_moe.gate", NULL,
                       "block_sparse_moe.experts", {"w1", "w3", "w2"}},
    megrez_experts = {"n_routed_experts", "moe_intermediate_size", "mlp.gate",
                      "e_score_correction_bias", PROJECTIONS,
                      {"mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj",
                       "mlp.shared_experts.down_proj"}};

static const char
    olmo_fixed[] = QD_JSON({
        "block_type": "llama", "block_group_size": 1, "activation_type": "silu",
        "layer_norm_type": "rms", "layer_norm_with_affine": true, "bias_for_layer_norm": false,
        "attention_layer_norm": false, "rope": true, "alibi": false, "input_emb_norm": false,
        "scale_logits": false, "multi_query_attention": false, "clip_qkv": null}),
    causal_fixed[] = QD_JSON({"hidden_act": "silu", "partial_rotary_factor": 1, "is_causal": true}),
    diffusion_fixed[] = QD_JSON({
        "hidden_act": "silu", "partial_rotary_factor": 1, "use_sliding_window": false,
        "use_mrope": false}),
    llada_moe_fixed[] = QD_JSON({
        "hidden_act": "silu", "qk_layernorm": true, "clip_qkv": null, "norm_topk_prob": false,
        "shared_expert_intermediate_size": null, "moe_router_enable_expert_bias": false,
        "moe_router_score_function": "softmax", "routed_scaling_factor": 1,
        "partial_rotary_factor": 1}),
    megrez_fixed[] = QD_JSON({
        "hidden_act": "silu", "scoring_func": "sigmoid", "topk_method": "noaux_tc",
        "moe_layer_freq": 1, "rope_type": "default"}),
    qwen_defaults[] = QD_JSON({
        "sliding_window": 4096, "max_window_layers": 28, "max_position_embeddings": 32768}),
    qwen3_defaults[] = QD_JSON({
        "sliding_window": 4096, "max_window_layers": 28, "max_position_embeddings": 32768,
        "head_dim": 128}),
    no_window[] = QD_JSON({"use_sliding_window": false});

const qd_family qd_families[] = {
    {"llada", {"LLaDAModelLM"}, &olmo_keys, &olmo_modules, "low_confidence", olmo_fixed,
     QD_JSON({"rms_norm_eps": 1e-5}), .ffn_key = "mlp_hidden_size", .types = {"llada"},
     .own_code = true},
    {"dream", {"DreamModel"}, LLAMA, "entropy", diffusion_fixed, .shift = true, .types = {"Dream"},
     .own_code = true},
    {"llada-moe", {"LLaDAMoEModelLM", "LLaDAMoEModel"}, LLAMA, "low_confidence", llada_moe_fixed,
     QD_JSON({"rms_norm_eps": 1e-5}), no_window, "dense_intermediate_size", &llada_experts,
     .qk_norm = true, .types = {"llada"}, .own_code = true},
    {"a2d-qwen2", {"A2DQwen2LMHeadModel"}, LLAMA, "low_confidence", diffusion_fixed,
     .types = {"a2d-qwen2"}, .own_code = true},
    {"a2d-qwen3", {"A2DQwen3LMHeadModel"}, LLAMA, "low_confidence", diffusion_fixed, qwen3_defaults,
     .qk_norm = true, .types = {"a2d-qwen3"}, .own_code = true},
    {"megrez2", {"MegrezMoeForCausalLM"}, LLAMA, "greedy", megrez_fixed,
     QD_JSON({"scoring_func": "sigmoid"}), no_window, .experts = &megrez_experts,
     .types = {"megrez_moe"}, .own_code = true},
    {"llama", {"LlamaForCausalLM"}, LLAMA, "greedy", causal_fixed,
     QD_JSON({"max_position_embeddings": 2048}), no_window, .types = {"llama"}},
    {"mistral", {"MistralForCausalLM", "MinistralForCausalLM"}, LLAMA, "greedy", causal_fixed,
     QD_JSON({"sliding_window": 4096, "max_position_embeddings": 131072}),
     QD_JSON({"use_sliding_window": true, "max_window_layers": 0}),
     .types = {"mistral", "ministral"}},
    {"mixtral", {"MixtralForCausalLM"}, LLAMA, "greedy", causal_fixed,
     QD_JSON({"rope_theta": 1e6, "rms_norm_eps": 1e-5, "max_position_embeddings": 131072}),
     QD_JSON({"use_sliding_window": true, "max_window_layers": 0, "norm_topk_prob": true}),
     .experts = &mixtral_experts, .types = {"mixtral"}},
    {"qwen2", {"Qwen2ForCausalLM"}, LLAMA, "greedy", causal_fixed, qwen_defaults,
     .types = {"qwen2"}},
    {"qwen3", {"Qwen3ForCausalLM"}, LLAMA, "greedy", causal_fixed, qwen3_defaults, .qk_norm = true,
     .types = {"qwen3"}},
    {"qwen3-moe", {"Qwen3MoeForCausalLM"}, LLAMA, "greedy", causal_fixed, qwen_defaults,
     QD_JSON({"max_window_layers": 0}), .experts = &qwen_experts, .qk_norm = true,
     .types = {"qwen3_moe"}},
};
// clang-format on

const size_t qd_family_count = QD_COUNT(qd_families);

bool qd_family_is_causal(const qd_family *family) {
    return strcmp(family->policy, "greedy") == 0;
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
