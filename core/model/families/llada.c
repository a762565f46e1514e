/* LLaDA is Llama's layer under OLMo's names, with no mask. LLaDA-MoE is Qwen3-MoE's, likewise. */
#include "core/model/families/llama.h"

static const qd_config_keys keys = {.layers = "n_layers",
                                    .width = "d_model",
                                    .heads = "n_heads",
                                    .kv_heads = "n_kv_heads",
                                    .vocabulary = "embedding_size",
                                    .context = "max_sequence_length",
                                    .tied = "weight_tying"};

static const qd_module_names modules = {.embedding = "model.transformer.wte",
                                        .final_norm = "model.transformer.ln_f",
                                        .head = "model.transformer.ff_out",
                                        .layer = "model.transformer.blocks"};

static void describe(qd_builder *b) {
    qd_add_llama_rope(b);
    b->arch->gguf = (qd_gguf_dialect){.name = "llada", .interleaved = true};
}

static void describe_layer(qd_builder *b) {
    qd_attention_config attention = qd_llama_attention(b);
    attention.residual.norm.module = "attn_norm";
    attention.query.module = "q_proj";
    attention.key.module = "k_proj";
    attention.value.module = "v_proj";
    attention.out.module = "attn_out";
    attention.qkv_bias.allowed = attention.out_bias.allowed = true;
    qd_add_attention(b, attention);
    qd_mlp_config mlp = qd_llama_mlp(b, "mlp_hidden_size");
    mlp.residual.norm.module = "ff_norm";
    mlp.gated.gate.module = "ff_proj";
    mlp.gated.up.module = "up_proj";
    mlp.gated.down.module = "ff_out";
    mlp.gated.bias.allowed = true;
    qd_add_mlp(b, mlp);
}

static void describe_moe(qd_builder *b) {
    qd_add_llama_rope(b);
    qd_read_experts(b, "num_experts", "expert_intermediate_size");
    b->arch->gguf = (qd_gguf_dialect){.name = "llada-moe", .square = true, .needs_head = true};
}

static void describe_moe_layer(qd_builder *b) {
    qd_add_attention(b, qd_normed_attention(b));
    json_t *routes = json_array_get(json_object_get(b->config, "moe_layer_freq"), (size_t)b->layer);
    if (!routes || json_number_value(routes) != 0)
        qd_add_moe(b, qd_llama_moe());
    else
        qd_add_mlp(b, qd_llama_mlp(b, "dense_intermediate_size"));
}

// clang-format off
const qd_family qd_llada = {
    .name = "llada",
    .architectures = {"LLaDAModelLM"},
    .types = {"llada"},
    .own_code = true,
    .objective = QD_DIFFUSION,
    .policy = "low_confidence",
    .keys = &keys,
    .modules = &modules,
    .fixed = QD_JSON({
        "block_type": "llama", "block_group_size": 1, "activation_type": "silu",
        "layer_norm_type": "rms", "layer_norm_with_affine": true, "bias_for_layer_norm": false,
        "attention_layer_norm": false, "rope": true, "alibi": false, "input_emb_norm": false,
        "scale_logits": false, "multi_query_attention": false, "clip_qkv": null}),
    .defaults = QD_JSON({"rms_norm_eps": 1e-5}),
    .describe = describe,
    .describe_layer = describe_layer,
};

const qd_family qd_llada_moe = {
    .name = "llada-moe",
    .architectures = {"LLaDAMoEModelLM", "LLaDAMoEModel"},
    .types = {"llada"},
    .own_code = true,
    .objective = QD_DIFFUSION,
    .policy = "low_confidence",
    QD_LLAMA_NAMES,
    .fixed = QD_JSON({
        "hidden_act": "silu", "qk_layernorm": true, "clip_qkv": null, "norm_topk_prob": false,
        "shared_expert_intermediate_size": null, "moe_router_enable_expert_bias": false,
        "moe_router_score_function": "softmax", "routed_scaling_factor": 1,
        "partial_rotary_factor": 1}),
    .defaults = QD_JSON({"rms_norm_eps": 1e-5}),
    .describe = describe_moe,
    .describe_layer = describe_moe_layer,
};
// clang-format on
