/* Qwen3.5 and its successors. Most layers have Gated DeltaNet, and the rest have attention with a
 * gate on its output. Norms multiply by 1 + w. On text, its multimodal RoPE is the plain one. */
#include "core/model/families/llama.h"
#include "core/model/sublayers/delta_net.h"

static const qd_names mlp_norm = {"post_attention_layernorm", "post_attention_norm"};

static bool attends(qd_builder *b, int32_t layer) {
    const char *type = qd_layer_type(b, layer);
    if (!type)
        return (layer + 1) % qd_read_size(b, "full_attention_interval", QD_MAX_CONTEXT, 4) == 0;
    if (strcmp(type, "full_attention") != 0 && strcmp(type, "linear_attention") != 0)
        QD_REFUSE(b,
                  "config.json's layer_types has \"%.40s\". This family has full_attention and "
                  "linear_attention.",
                  type);
    return strcmp(type, "full_attention") == 0;
}

static qd_delta_spec read_delta(qd_builder *b) {
    qd_delta_spec spec = {.key_heads = qd_read_size(b, "linear_num_key_heads", QD_MAX_FACTOR, 16),
                          .heads = qd_read_size(b, "linear_num_value_heads", QD_MAX_FACTOR, 32),
                          .key_dim = qd_read_size(b, "linear_key_head_dim", QD_MAX_DELTA_DIM, 128),
                          .value_dim =
                              qd_read_size(b, "linear_value_head_dim", QD_MAX_DELTA_DIM, 128),
                          .taps = qd_read_size(b, "linear_conv_kernel_dim", 64, 4)};
    if (spec.heads % spec.key_heads)
        QD_REFUSE(b, "In config.json, linear_num_key_heads must divide linear_num_value_heads.");
    return spec;
}

static void describe_gguf(qd_builder *b) {
    qd_arch *arch = b->arch;
    qd_delta_spec delta = arch->delta;
    int32_t period = 1, pairs = arch->ropes->width / 2;
    while (period <= arch->layers && !attends(b, period - 1))
        period++;
    arch->gguf = (qd_gguf_dialect){.name = "qwen35", .normalizes = true};
    for (int32_t layer = 0; layer < arch->layers; layer++)
        if (attends(b, layer) != ((layer + 1) % period == 0))
            arch->gguf.objection = "llama.cpp needs this family's layer_types to repeat evenly";
    if (delta.key_dim != delta.value_dim)
        arch->gguf.objection = "llama.cpp needs linear_key_head_dim to be linear_value_head_dim";
    qd_add_gguf_keys(b, "{s:i, s:i, s:i, s:i, s:i, s:i, s:[iiii]}", "ssm.conv_kernel", delta.taps,
                     "ssm.state_size", delta.key_dim, "ssm.group_count", delta.key_heads,
                     "ssm.time_step_rank", delta.heads, "ssm.inner_size",
                     delta.heads * delta.value_dim, "full_attention_interval", period,
                     "rope.dimension_sections", (pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0);
}

static void describe(qd_builder *b) {
    const char *gate = qd_json_string(b->config, "output_gate_type");
    if (gate && strcmp(gate, "silu") != 0 && strcmp(gate, "swish") != 0)
        QD_REFUSE(b,
                  "config.json's output_gate_type is \"%.40s\", and quantd implements only silu.",
                  gate);
    b->norm_offset = 1;
    qd_add_rope(b, b->config, qd_read_rotary_width(b));
    b->arch->delta = read_delta(b);
    describe_gguf(b);
}

static void add_mixer(qd_builder *b) {
    qd_attention_config attention = qd_normed_attention(b);
    attention.spec.gated = true;
    if (attends(b, b->layer))
        qd_add_attention(b, attention);
    else
        qd_add_delta_net(b, attention.residual);
}

static void describe_layer(qd_builder *b) {
    add_mixer(b);
    qd_mlp_config mlp = qd_llama_mlp(b, "intermediate_size");
    mlp.residual.norm = mlp_norm;
    qd_add_mlp(b, mlp);
}

static int32_t shared_ffn(qd_builder *b) {
    return qd_read_size(b, "shared_expert_intermediate_size", QD_MAX_WIDTH, 512);
}

static void describe_moe(qd_builder *b) {
    describe(b);
    qd_read_experts(b, "num_experts", "moe_intermediate_size");
    b->arch->gguf.name = "qwen35moe";
    qd_add_gguf_keys(b, "{s:i}", "expert_shared_feed_forward_length", shared_ffn(b));
}

static void describe_moe_layer(qd_builder *b) {
    add_mixer(b);
    qd_moe_config moe = qd_llama_moe();
    moe.residual.norm = mlp_norm;
    moe.shared = (qd_gated_config){.ffn = shared_ffn(b),
                                   .gate = {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
                                   .up = {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
                                   .down = {"mlp.shared_expert.down_proj", "ffn_down_shexp"}};
    moe.shared_gate = (qd_names){"mlp.shared_expert_gate", "ffn_gate_inp_shexp"};
    qd_add_moe(b, moe);
}

// clang-format off
#define QWEN3_5                                                                                    \
    .in_vllm = true, .drafts = true, QD_LLAMA_NAMES,                                               \
    .fixed = QD_JSON({"hidden_act": "silu", "attn_output_gate": true, "is_causal": true}),         \
    .defaults = QD_JSON({                                                                          \
        "vocab_size": 248320, "head_dim": 256, "partial_rotary_factor": 0.25,                      \
        "max_position_embeddings": 32768})

const qd_family qd_qwen3_5 = {
    .name = "qwen3.5",
    .architectures = {"Qwen3_5ForCausalLM"},
    .types = {"qwen3_5_text"},
    QWEN3_5,
    .describe = describe,
    .describe_layer = describe_layer,
};

const qd_family qd_qwen3_5_moe = {
    .name = "qwen3.5-moe",
    .architectures = {"Qwen3_5MoeForCausalLM"},
    .types = {"qwen3_5_moe_text"},
    QWEN3_5,
    .implied = QD_JSON({"norm_topk_prob": true}),
    .describe = describe_moe,
    .describe_layer = describe_moe_layer,
};
// clang-format on
