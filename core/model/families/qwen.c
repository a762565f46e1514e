/* Qwen2 has biases on its queries, keys and values, and Qwen3 has norms on the first two instead.
 * Dream, SDAR, Fast-dLLM v2 and the a2d and bd3lm models are these layers, trained again as
 * diffusion models. */
#include "core/model/families/llama.h"

/* Dual chunk attention is plain attention within the first chunk, so the context ends there. */
static void read_dual_chunks(qd_builder *b) {
    const json_t *config = b->config;
    if (!qd_json_truthy(config, "dual_chunk_attention_config"))
        return;
    b->config = json_object_get(config, "dual_chunk_attention_config");
    int32_t size = qd_read_size(b, "chunk_size", QD_MAX_CONTEXT, QD_REQUIRED);
    int32_t unscaled = qd_read_size(b, "original_max_position_embeddings", QD_MAX_CONTEXT, size);
    b->arch->context = QD_MIN(b->arch->context, QD_MIN(size, unscaled));
    b->config = config;
}

static void describe(qd_builder *b, qd_gguf_dialect dialect) {
    qd_add_llama_rope(b);
    read_dual_chunks(b);
    if (!qd_decodes_in_blocks(b->arch)) /* which llama.cpp does not do */
        b->arch->gguf = dialect;
}

/* llama.cpp's Dream takes the shift as a key, and so serves for a2d too. */
static void describe_qwen2(qd_builder *b) {
    describe(b, (qd_gguf_dialect){.name = qd_is_autoregressive(b->arch) ? "qwen2" : "dream",
                                  .square = true});
}

static void describe_qwen3(qd_builder *b) {
    describe(b, (qd_gguf_dialect){.name = qd_is_autoregressive(b->arch) ? "qwen3" : NULL});
}

static void describe_moe(qd_builder *b) {
    describe(b, (qd_gguf_dialect){.name = "qwen3moe", .normalizes = true});
    qd_read_experts(b, "num_experts", "moe_intermediate_size");
}

static void describe_qwen2_layer(qd_builder *b) {
    qd_attention_config attention = qd_llama_attention(b);
    attention.spec.mask.window = qd_layer_window(b);
    attention.qkv_bias = (qd_bias_rule){.allowed = true, .in_gguf = true};
    qd_add_attention(b, attention);
    qd_add_mlp(b, qd_llama_mlp(b, "intermediate_size"));
}

static bool layer_routes(qd_builder *b) {
    json_t *dense = json_object_get(b->config, "mlp_only_layers");
    if (json_array_size(dense) > QD_MAX_LAYERS)
        QD_REFUSE(b, "config.json's mlp_only_layers is over the limit of %d layers.",
                  QD_MAX_LAYERS);
    for (size_t i = 0; b->ok && i < json_array_size(dense); i++)
        if (json_number_value(json_array_get(dense, i)) == b->layer)
            return false;
    return (b->layer + 1) % qd_read_size(b, "decoder_sparse_step", QD_MAX_LAYERS, 1) == 0;
}

static void describe_qwen3_layer(qd_builder *b) {
    qd_attention_config attention = qd_normed_attention(b);
    attention.spec.mask.window = qd_layer_window(b);
    qd_add_attention(b, attention);
    if (b->arch->experts.count && layer_routes(b))
        qd_add_moe(b, qd_llama_moe());
    else
        qd_add_mlp(b, qd_llama_mlp(b, "intermediate_size"));
}

// clang-format off
static const char
    diffusion_fixed[] = QD_JSON({
        "hidden_act": "silu", "partial_rotary_factor": 1, "use_sliding_window": false,
        "use_mrope": false}),
    defaults[] = QD_JSON({
        "sliding_window": 4096, "max_window_layers": 28, "max_position_embeddings": 32768}),
    qwen3_defaults[] = QD_JSON({
        "sliding_window": 4096, "max_window_layers": 28, "max_position_embeddings": 32768,
        "head_dim": 128});
// clang-format on

#define CAUSAL .in_vllm = true, .in_sglang = true, QD_LLAMA_NAMES, .fixed = QD_LLAMA_FIXED
#define DIFFUSION                                                                                  \
    .own_code = true, .objective = QD_DIFFUSION, QD_LLAMA_NAMES, .fixed = diffusion_fixed

const qd_family qd_qwen2 = {
    .name = "qwen2",
    .architectures = {"Qwen2ForCausalLM"},
    .types = {"qwen2"},
    CAUSAL,
    .defaults = defaults,
    .describe = describe_qwen2,
    .describe_layer = describe_qwen2_layer,
};

const qd_family qd_qwen3 = {
    .name = "qwen3",
    .architectures = {"Qwen3ForCausalLM"},
    .types = {"qwen3"},
    CAUSAL,
    .sglang_unmapped = true,
    .defaults = qwen3_defaults,
    .describe = describe_qwen3,
    .describe_layer = describe_qwen3_layer,
};

const qd_family qd_qwen3_moe = {
    .name = "qwen3-moe",
    .architectures = {"Qwen3MoeForCausalLM"},
    .types = {"qwen3_moe"},
    CAUSAL,
    .defaults = defaults,
    .implied = QD_JSON({"max_window_layers" : 0}),
    .describe = describe_moe,
    .describe_layer = describe_qwen3_layer,
};

const qd_family qd_dream = {
    .name = "dream",
    .architectures = {"DreamModel"},
    .types = {"Dream"},
    DIFFUSION,
    .policy = "entropy",
    .shift = true,
    .describe = describe_qwen2,
    .describe_layer = describe_qwen2_layer,
};

#define SDAR                                                                                       \
    DIFFUSION, .in_sglang = true, .sglang_unmapped = true, .mask = "<|MASK|>",                     \
               .policy = "threshold", .blocking = {.length = 4}, .threshold = 0.85

const qd_family qd_sdar = {
    .name = "sdar",
    .architectures = {"SDARForCausalLM"},
    .types = {"sdar"},
    SDAR,
    .defaults = qwen3_defaults,
    .describe = describe_qwen3,
    .describe_layer = describe_qwen3_layer,
};

const qd_family qd_sdar_moe = {
    .name = "sdar-moe",
    .architectures = {"SDARMoeForCausalLM"},
    .types = {"sdar_moe"},
    SDAR,
    .defaults = defaults,
    .describe = describe_moe,
    .describe_layer = describe_qwen3_layer,
};

const qd_family qd_fast_dllm = {
    .name = "fast-dllm-v2",
    .architectures = {"Fast_dLLM_QwenForCausalLM"},
    .types = {"Fast_dLLM_Qwen"},
    DIFFUSION,
    .mask = "|<MASK>|",
    .policy = "threshold",
    .shift = true,
    .blocking = {.length = 32, .run = 8},
    .threshold = 0.95,
    .describe = describe_qwen2,
    .describe_layer = describe_qwen2_layer,
};

#define A2D_QWEN2                                                                                  \
    .architectures = {"A2DQwen2LMHeadModel"}, .types = {"a2d-qwen2"}, DIFFUSION,                   \
    .policy = "low_confidence", .describe = describe_qwen2, .describe_layer = describe_qwen2_layer
#define A2D_QWEN3                                                                                  \
    .architectures = {"A2DQwen3LMHeadModel"}, .types = {"a2d-qwen3"}, DIFFUSION,                   \
    .policy = "low_confidence", .defaults = qwen3_defaults, .describe = describe_qwen3,            \
    .describe_layer = describe_qwen3_layer
#define BD3LM .blocking = {.length = 32, .from_prompt = true}, .threshold = 0.95

const qd_family qd_bd3lm_qwen2 = {.name = "bd3lm-qwen2", A2D_QWEN2, BD3LM};
const qd_family qd_bd3lm_qwen3 = {.name = "bd3lm-qwen3", A2D_QWEN3, BD3LM};
const qd_family qd_a2d_qwen2 = {.name = "a2d-qwen2", A2D_QWEN2, .in_blocks = &qd_bd3lm_qwen2};
const qd_family qd_a2d_qwen3 = {.name = "a2d-qwen3", A2D_QWEN3, .in_blocks = &qd_bd3lm_qwen3};
