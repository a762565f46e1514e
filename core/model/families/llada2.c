/* LLaDA2 (arXiv:2512.15745) decodes in blocks. Its attention has one fused projection and a RoPE
 * that turns part of each head. After some dense layers, its experts are DeepSeek-V3's. */
#include "core/model/families/llama.h"

static const qd_module_names modules = {.embedding = "model.word_embeddings",
                                        .final_norm = "model.norm",
                                        .head = "lm_head",
                                        .layer = "model.layers"};

static void describe(qd_builder *b) {
    qd_add_rope(b, b->config, qd_read_rotary_width(b));
    qd_read_experts(b, "num_experts", "moe_intermediate_size");
    qd_read_grouped_router(b);
    b->arch->experts.router.normalize = b->arch->experts.router.top_k > 1;
}

static void describe_layer(qd_builder *b) {
    qd_attention_config attention = qd_llama_attention(b);
    attention.query.module = attention.key.module = attention.value.module =
        "attention.query_key_value";
    attention.out.module = "attention.dense";
    if (qd_json_flag(b->config, "use_qk_norm")) {
        attention.query_norm.module = "attention.query_layernorm";
        attention.key_norm.module = "attention.key_layernorm";
    }
    attention.qkv_bias.allowed = attention.out_bias.allowed = true;
    qd_add_attention(b, attention);
    if (b->layer < qd_read_real(b, "first_k_dense_replace", 0, QD_MAX_LAYERS, 0)) {
        qd_add_mlp(b, qd_llama_mlp(b, "intermediate_size"));
        return;
    }
    qd_moe_config moe = qd_deepseek_moe(b, "num_shared_experts");
    moe.router_bias = "expert_bias";
    qd_add_moe(b, moe);
}

// clang-format off
const qd_family qd_llada2 = {
    .name = "llada2",
    .architectures = {"LLaDA2MoeModelLM"},
    .types = {"llada2_moe"},
    .own_code = true,
    .in_sglang = true,
    .sglang_unmapped = true,
    .objective = QD_DIFFUSION,
    .policy = "threshold",
    .blocking = {.length = 32},
    .threshold = 0.95,
    .keys = &qd_llama_keys,
    .modules = &modules,
    .fixed = QD_JSON({
        "hidden_act": "silu", "score_function": "sigmoid", "norm_topk_prob": true,
        "moe_router_enable_expert_bias": true, "norm_head": false, "use_sliding_window": false,
        "expert_capacity": null}),
    .defaults = QD_JSON({
        "rms_norm_eps": 1e-5, "use_qk_norm": true, "partial_rotary_factor": 0.5, "n_group": 8,
        "topk_group": 4, "routed_scaling_factor": 2.5, "max_position_embeddings": 16384}),
    .describe = describe,
    .describe_layer = describe_layer,
};
// clang-format on
