/* IBM's Granite: Llama with multipliers on the embedding, the scores, the residuals and the logits.
 * Granite 4's class is a hybrid, of which the models that are all attention are implemented. */
#include "core/model/families/llama.h"

static float multiplier(qd_builder *b, const char *key) {
    return (float)qd_read_real(b, key, 1e-6, 1e6, 1);
}

static void describe(qd_builder *b) {
    qd_arch *arch = b->arch;
    qd_add_llama_rope(b);
    arch->embedding_scale = multiplier(b, "embedding_multiplier");
    arch->logit_scale = 1 / multiplier(b, "logits_scaling");
    arch->gguf = (qd_gguf_dialect){.name = "granite", .interleaved = true, .frequencies = true};
    qd_add_gguf_keys(b, "{s:f, s:f, s:f, s:f}", "embedding_scale", arch->embedding_scale,
                     "attention.scale", multiplier(b, "attention_multiplier"), "residual_scale",
                     multiplier(b, "residual_multiplier"), "logit_scale",
                     multiplier(b, "logits_scaling"));
}

static void add_attention(qd_builder *b) {
    qd_attention_config attention = qd_llama_attention(b);
    attention.residual.factor = multiplier(b, "residual_multiplier");
    attention.spec.scale = multiplier(b, "attention_multiplier");
    attention.qkv_bias = attention.out_bias =
        (qd_bias_rule){.allowed = true, .in_gguf = true, .key = "attention_bias"};
    qd_add_attention(b, attention);
}

static void describe_layer(qd_builder *b) {
    add_attention(b);
    qd_mlp_config mlp = qd_llama_mlp(b, "intermediate_size");
    mlp.residual.factor = multiplier(b, "residual_multiplier");
    mlp.gated.bias = (qd_bias_rule){.allowed = true, .in_gguf = true, .key = "mlp_bias"};
    qd_add_mlp(b, mlp);
}

static void describe_moe(qd_builder *b) {
    describe(b);
    qd_read_experts(b, "num_local_experts", "intermediate_size");
    b->arch->gguf.name = "granitemoe";
    b->arch->gguf.normalizes = true;
}

/* A checkpoint has no names for single experts. These are the ones that vLLM looks for. */
static void describe_moe_layer(qd_builder *b) {
    add_attention(b);
    qd_moe_config moe = qd_llama_moe();
    moe.residual.factor = multiplier(b, "residual_multiplier");
    moe.router.module = "block_sparse_moe.router.layer";
    moe.routed.pool = "block_sparse_moe.experts";
    qd_add_moe(b, moe);
}

static void describe_hybrid(qd_builder *b) {
    for (int32_t layer = 0; layer < b->arch->layers; layer++) {
        const char *type = qd_layer_type(b, layer);
        if (!type || (strcmp(type, "attention") != 0 && strcmp(type, "full_attention") != 0))
            QD_REFUSE(b,
                      "config.json's layer_types makes layer %d a Mamba layer. quantd implements "
                      "only the Granite 4 models whose layers are all attention.",
                      layer);
    }
    if (!qd_json_is(b->config, "position_embedding_type", "rope"))
        QD_REFUSE(b, "quantd implements Granite 4 only with the position_embedding_type \"rope\".");
    if (qd_read_real(b, "num_local_experts", 0, QD_MAX_EXPERTS, 8) > 0)
        QD_REFUSE(b, "quantd implements Granite 4 only with a num_local_experts of 0.");
    describe(b);
}

static void describe_hybrid_layer(qd_builder *b) {
    add_attention(b);
    qd_mlp_config mlp = qd_llama_mlp(b, "shared_intermediate_size");
    mlp.residual.factor = multiplier(b, "residual_multiplier");
    mlp.gated.gate.module = mlp.gated.up.module = "shared_mlp.input_linear";
    mlp.gated.down.module = "shared_mlp.output_linear";
    qd_add_mlp(b, mlp);
}

// clang-format off
#define GRANITE .in_vllm = true, QD_LLAMA_NAMES, .fixed = QD_LLAMA_FIXED,                          \
                .defaults = QD_JSON({"max_position_embeddings": 2048})

const qd_family qd_granite = {
    .name = "granite",
    .architectures = {"GraniteForCausalLM"},
    .types = {"granite"},
    GRANITE,
    .describe = describe,
    .describe_layer = describe_layer,
};

const qd_family qd_granite_moe = {
    .name = "granite-moe",
    .architectures = {"GraniteMoeForCausalLM"},
    .types = {"granitemoe"},
    GRANITE,
    .only_fused_experts = true,
    .renames = {{"_moe.input_linear.weight", "_moe.experts.gate_up_proj"},
                {"_moe.output_linear.weight", "_moe.experts.down_proj"},
                {"_moe.router.weight", "_moe.router.layer.weight"}},
    .implied = QD_JSON({"norm_topk_prob": true}), /* its softmax is over the chosen experts */
    .describe = describe_moe,
    .describe_layer = describe_moe_layer,
};

const qd_family qd_granite4 = {
    .name = "granite4",
    .architectures = {"GraniteMoeHybridForCausalLM"},
    .types = {"granitemoehybrid"},
    GRANITE,
    .describe = describe_hybrid,
    .describe_layer = describe_hybrid_layer,
};
// clang-format on
