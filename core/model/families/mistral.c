/* Mistral and Ministral: Llama with a sliding window. Mixtral has experts in every layer.
 * Nemotron-Labs-Diffusion is Ministral 3, trained again to denoise a block after a causal context.
 */
#include "core/model/families/llama.h"

static void describe(qd_builder *b) {
    qd_add_llama_rope(b);
    b->arch->gguf = (qd_gguf_dialect){
        .name = "llama", .interleaved = true, .frequencies = true, .normalizes = true};
}

static void add_attention(qd_builder *b) {
    qd_attention_config attention = qd_llama_attention(b);
    attention.spec.mask.window = qd_layer_window(b);
    qd_add_attention(b, attention);
}

static void describe_layer(qd_builder *b) {
    add_attention(b);
    qd_add_mlp(b, qd_llama_mlp(b, "intermediate_size"));
}

/* Past its original context, Ministral 3 enlarges its queries. quantd's passes end before that. */
static void describe_ministral3(qd_builder *b) {
    if (!qd_json_truthy(b->config, "rope_scaling"))
        QD_REFUSE(b, "config.json has no rope_parameters. Save the model again.");
    describe(b);
    qd_arch *arch = b->arch;
    float growth = (float)qd_read_real(b, "llama_4_scaling_beta", 0, 1e3, 0);
    if (growth == 0)
        return;
    arch->gguf.name = "mistral3";
    arch->gguf.context = arch->context;
    qd_add_gguf_keys(b, "{s:f}", "attention.temperature_scale", growth);
    if (!arch->ropes->yarn_context || arch->ropes->custom || arch->ropes->factor == 1)
        arch->gguf.objection = "llama.cpp takes llama_4_scaling_beta only beside default YaRN";
    int32_t original =
        qd_read_size(b, "original_max_position_embeddings", QD_MAX_CONTEXT, QD_REQUIRED);
    arch->context = QD_MIN(arch->context, original);
}

static void describe_nemotron(qd_builder *b) {
    describe_ministral3(b);
    b->arch->gguf = (qd_gguf_dialect){0};
}

static void describe_mixtral(qd_builder *b) {
    describe(b);
    qd_read_experts(b, "num_experts", "intermediate_size");
}

static void describe_mixtral_layer(qd_builder *b) {
    add_attention(b);
    qd_moe_config moe = qd_llama_moe();
    moe.router.module = "block_sparse_moe.gate";
    moe.routed.pool = "block_sparse_moe.experts";
    moe.routed.gate.module = "w1";
    moe.routed.up.module = "w3";
    moe.routed.down.module = "w2";
    qd_add_moe(b, moe);
}

// clang-format off
const qd_family qd_mistral = {
    .name = "mistral",
    .architectures = {"MistralForCausalLM", "MinistralForCausalLM"},
    .types = {"mistral", "ministral"},
    .in_vllm = true,
    .in_sglang = true,
    QD_LLAMA_NAMES,
    .fixed = QD_LLAMA_FIXED,
    .defaults = QD_JSON({"sliding_window": 4096, "max_position_embeddings": 131072}),
    .implied = QD_JSON({"use_sliding_window": true, "max_window_layers": 0}),
    .describe = describe,
    .describe_layer = describe_layer,
};

const qd_family qd_ministral3 = {
    .name = "ministral3",
    .architectures = {"Ministral3ForCausalLM"},
    .types = {"ministral3"},
    .in_vllm = true,
    QD_LLAMA_NAMES,
    .fixed = QD_LLAMA_FIXED,
    .defaults = QD_JSON({
        "vocab_size": 131072, "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 262144}),
    .implied = QD_JSON({"use_sliding_window": true, "max_window_layers": 0, "layer_types": null}),
    .describe = describe_ministral3,
    .describe_layer = describe_layer,
};

static const qd_module_names nemotron_modules = {
    .embedding = "encoder.embed_tokens", .final_norm = "encoder.norm", .head = "diffusion_head",
    .layer = "encoder.layers"};

const qd_family qd_nemotron_diffusion = {
    .name = "nemotron-diffusion",
    .architectures = {"NemotronLabsDiffusionModel"},
    .types = {"nemotron_labs_diffusion"},
    .own_code = true,
    .in_vllm = true,
    .objective = QD_DIFFUSION,
    .policy = "threshold",
    .blocking = {.length = 32, .from_prompt = true, .causal_context = true},
    .threshold = 0.9,
    .keys = &qd_llama_keys,
    .modules = &nemotron_modules,
    .fixed = QD_JSON({
        "hidden_act": "silu", "partial_rotary_factor": 1, "sliding_window": null,
        "ar_mode": false, "dlm_paradigm": "bidirectional"}),
    .defaults = QD_JSON({
        "vocab_size": 131072, "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 262144, "rope_theta": 1e6, "mask_token_id": 100}),
    .describe = describe_nemotron,
    .describe_layer = describe_layer,
};

const qd_family qd_mixtral = {
    .name = "mixtral",
    .architectures = {"MixtralForCausalLM"},
    .types = {"mixtral"},
    .sglang_unmapped = true,
    .in_vllm = true,
    .in_sglang = true,
    QD_LLAMA_NAMES,
    .renames = {{".mlp.", ".block_sparse_moe."}}, /* transformers 5's name in memory */
    .fixed = QD_LLAMA_FIXED,
    .defaults = QD_JSON({"rope_theta": 1e6, "rms_norm_eps": 1e-5, "max_position_embeddings": 131072}),
    .implied = QD_JSON({"use_sliding_window": true, "max_window_layers": 0, "norm_topk_prob": true}),
    .describe = describe_mixtral,
    .describe_layer = describe_mixtral_layer,
};
// clang-format on
