/* DeepSeek-V3 (arXiv:2412.19437), whose layers Kimi K2 and GLM-4.7-Flash also have: latent
 * attention and, after some dense layers, experts that are chosen by sigmoids. GLM-4.5 has those
 * experts, with ordinary attention. */
#include "core/model/families/llama.h"
#include "core/model/sublayers/latent_attention.h"

enum { SIGMOID_GATING = 2 }; /* in llama.cpp */

static bool layer_routes(qd_builder *b, int32_t layer) {
    const json_t *types = json_object_get(b->config, "mlp_layer_types");
    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    return type ? strcmp(type, "sparse") == 0
                : layer >= qd_read_real(b, "first_k_dense_replace", 0, QD_MAX_LAYERS, 0);
}

static void describe_experts(qd_builder *b, const char *gguf_name) {
    qd_arch *arch = b->arch;
    qd_read_experts(b, "n_routed_experts", "moe_intermediate_size");
    qd_read_grouped_router(b);
    arch->gguf = (qd_gguf_dialect){.name = gguf_name, .any_router = true};
    int32_t dense = 0, shared = (int32_t)qd_read_real(b, "n_shared_experts", 0, 64, 0);
    for (int32_t layer = 0; layer < arch->layers; layer++)
        if (!layer_routes(b, layer) && dense++ != layer)
            arch->gguf.objection = "llama.cpp needs this family's dense layers to come first";
    if (!shared)
        arch->gguf.objection = "llama.cpp needs this family to have a shared expert";
    qd_router router = arch->experts.router;
    qd_add_gguf_keys(b, "{s:i, s:i, s:i, s:f, s:b, s:i, s:i}", "leading_dense_block_count", dense,
                     "expert_shared_count", shared, "expert_gating_func", SIGMOID_GATING,
                     "expert_weights_scale", router.scale, "expert_weights_norm", router.normalize,
                     "expert_group_count", router.top_groups < router.groups ? router.groups : 1,
                     "expert_group_used_count",
                     router.top_groups < router.groups ? router.top_groups : 1);
}

static void add_mlp(qd_builder *b, const char *gguf_norm) {
    if (layer_routes(b, b->layer)) {
        qd_moe_config moe = qd_deepseek_moe(b, "n_shared_experts");
        moe.residual.norm.gguf = gguf_norm;
        qd_add_moe(b, moe);
    } else {
        qd_mlp_config mlp = qd_llama_mlp(b, "intermediate_size");
        mlp.residual.norm.gguf = gguf_norm;
        qd_add_mlp(b, mlp);
    }
}

static qd_latent_spec read_latent(qd_builder *b) {
    return (qd_latent_spec){
        .query_rank = qd_read_size(b, "q_lora_rank", QD_MAX_WIDTH, 0),
        .rank = qd_read_size(b, "kv_lora_rank", QD_MAX_WIDTH, 512),
        .plain_dim = qd_read_size(b, "qk_nope_head_dim", QD_MAX_HEAD_DIM / 2.0, QD_REQUIRED),
        .value_dim = qd_read_size(b, "v_head_dim", QD_MAX_HEAD_DIM, QD_REQUIRED),
        .adjacent = qd_json_flag(b->config, "rope_interleave")};
}

/* Under a scaled RoPE, scores grow by the square of 1 + this times ln(factor). */
static double growth(qd_builder *b) {
    return 0.1 * qd_read_real(b, "mscale_all_dim", 0, 1e3, 0);
}

/* llama.cpp folds the keys' and values' projections into the queries and the output, and sees one
 * head of latents. */
static void describe_latent_gguf(qd_builder *b, qd_latent_spec latent) {
    qd_arch *arch = b->arch;
    const qd_rope_spec *rope = arch->ropes;
    bool lite = arch->layers == 26 || arch->layers == 27 ||
                (arch->layers == 48 && arch->vocabulary == 128256);
    if (!latent.adjacent)
        arch->gguf.objection = "llama.cpp has this family only with rope_interleave";
    if (lite && latent.query_rank)
        arch->gguf.objection = "llama.cpp takes a model of this depth to have no q_lora_rank";
    if (rope->gain != 1 || (rope->factor != 1 && !rope->yarn_context))
        arch->gguf.objection = "llama.cpp scales this family's RoPE only by YaRN, with an mscale "
                               "that is its mscale_all_dim";
    qd_add_gguf_keys(b, "{s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:n, s:o?}", "attention.head_count_kv",
                     1, "attention.key_length", latent.rank + rope->width, "attention.value_length",
                     latent.rank, "attention.key_length_mla", arch->head_dim,
                     "attention.value_length_mla", latent.value_dim, "attention.q_lora_rank",
                     latent.query_rank, "attention.kv_lora_rank", latent.rank,
                     "rope.scaling.attn_factor", "rope.scaling.yarn_log_multiplier",
                     rope->factor != 1 ? json_real(growth(b)) : NULL);
}

static void describe(qd_builder *b) {
    qd_arch *arch = b->arch;
    qd_latent_spec latent = read_latent(b);
    int32_t rotary = qd_read_size(b, "qk_rope_head_dim", QD_MAX_HEAD_DIM / 2.0, 64);
    arch->head_dim = latent.plain_dim + rotary;
    if (rotary % 2 || latent.plain_dim % 2 || latent.value_dim > arch->head_dim)
        QD_REFUSE(b, "In config.json, qk_nope_head_dim and qk_rope_head_dim must be even, and "
                     "v_head_dim at most their sum.");
    qd_add_rope(b, b->config, rotary);
    describe_experts(b, "deepseek2");
    describe_latent_gguf(b, latent);
}

static void describe_layer(qd_builder *b) {
    qd_attention_config attention = qd_llama_attention(b);
    attention.spec.scale *= (float)pow(1 + growth(b) * log(fmax(b->arch->ropes->factor, 1)), 2);
    qd_add_latent_attention(b, attention.residual, attention.spec, read_latent(b));
    add_mlp(b, "ffn_norm");
}

static void describe_glm(qd_builder *b) {
    qd_add_rope(b, b->config, qd_read_rotary_width(b));
    describe_experts(b, "glm4moe");
}

static void describe_glm_layer(qd_builder *b) {
    qd_attention_config attention =
        qd_json_flag(b->config, "use_qk_norm") ? qd_normed_attention(b) : qd_llama_attention(b);
    attention.qkv_bias = (qd_bias_rule){.allowed = true, .in_gguf = true, .key = "attention_bias"};
    attention.out_bias = (qd_bias_rule){0};
    qd_add_attention(b, attention);
    add_mlp(b, "post_attention_norm");
}

// clang-format off
#define LATENT                                                                                     \
    .in_vllm = true, .drafts = true, QD_LLAMA_NAMES,                                               \
    .describe = describe, .describe_layer = describe_layer,                                        \
    .fixed = QD_JSON({                                                                             \
        "hidden_act": "silu", "scoring_func": "sigmoid", "topk_method": "noaux_tc",                \
        "moe_layer_freq": 1, "attention_bias": false, "partial_rotary_factor": 1,                  \
        "is_causal": true}),                                                                       \
    .implied = QD_JSON({"head_dim": 2, "num_key_value_heads": null}) /* neither is used */

const qd_family qd_deepseek_v3 = {
    .name = "deepseek-v3",
    .architectures = {"DeepseekV3ForCausalLM"},
    .types = {"deepseek_v3", "kimi_k2"},
    .former_code = "modeling_deepseek.DeepseekV3",
    LATENT,
    .defaults = QD_JSON({
        "q_lora_rank": 1536, "qk_nope_head_dim": 128, "v_head_dim": 128, "rope_interleave": true,
        "n_shared_experts": 1, "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4,
        "first_k_dense_replace": 3, "norm_topk_prob": true, "max_position_embeddings": 4096}),
};

const qd_family qd_glm4_moe_lite = {
    .name = "glm4-moe-lite",
    .architectures = {"Glm4MoeLiteForCausalLM"},
    .types = {"glm4_moe_lite"},
    LATENT,
    .defaults = QD_JSON({
        "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256, "rope_interleave": true,
        "n_shared_experts": 1, "routed_scaling_factor": 1.8, "first_k_dense_replace": 1,
        "norm_topk_prob": true, "rms_norm_eps": 1e-5, "max_position_embeddings": 202752}),
};

const qd_family qd_glm4_moe = {
    .name = "glm4-moe",
    .architectures = {"Glm4MoeForCausalLM"},
    .types = {"glm4_moe"},
    .in_vllm = true,
    .drafts = true,
    QD_LLAMA_NAMES,
    .fixed = QD_JSON({"hidden_act": "silu", "is_causal": true}),
    .defaults = QD_JSON({
        "num_key_value_heads": 8, "partial_rotary_factor": 0.5, "n_shared_experts": 1,
        "first_k_dense_replace": 1, "norm_topk_prob": true, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 131072}),
    .describe = describe_glm,
    .describe_layer = describe_glm_layer,
};
// clang-format on
