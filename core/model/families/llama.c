#include "core/model/families/llama.h"

const qd_config_keys qd_llama_keys = {.layers = "num_hidden_layers",
                                      .width = "hidden_size",
                                      .heads = "num_attention_heads",
                                      .kv_heads = "num_key_value_heads",
                                      .vocabulary = "vocab_size",
                                      .context = "max_position_embeddings",
                                      .tied = "tie_word_embeddings"};

const qd_module_names qd_llama_modules = {.embedding = "model.embed_tokens",
                                          .final_norm = "model.norm",
                                          .head = "lm_head",
                                          .layer = "model.layers"};

static const qd_residual_config before_mlp = {.norm = {"post_attention_layernorm", "ffn_norm"}};

void qd_add_llama_rope(qd_builder *b) {
    qd_add_rope(b, b->config, b->arch->head_dim);
}

int32_t qd_read_rotary_width(qd_builder *b) {
    double share = qd_read_real(b, "partial_rotary_factor", 0, 1, 1);
    int32_t width = (int32_t)(b->arch->head_dim * share);
    if (!width || width % 2)
        QD_REFUSE(b, "config.json's partial_rotary_factor must leave an even part of each head.");
    return width;
}

qd_attention_config qd_llama_attention(qd_builder *b) {
    const qd_arch *arch = b->arch;
    return (qd_attention_config){.residual.norm = {"input_layernorm", "attn_norm"},
                                 .spec = {.heads = arch->heads,
                                          .kv_heads = arch->kv_heads,
                                          .head_dim = arch->head_dim,
                                          .mask = arch->mask,
                                          .scale = 1 / sqrtf((float)arch->head_dim)},
                                 .query = {"self_attn.q_proj", "attn_q"},
                                 .key = {"self_attn.k_proj", "attn_k"},
                                 .value = {"self_attn.v_proj", "attn_v"},
                                 .out = {"self_attn.o_proj", "attn_output"}};
}

qd_attention_config qd_normed_attention(qd_builder *b) {
    qd_attention_config attention = qd_llama_attention(b);
    attention.query_norm = (qd_names){"self_attn.q_norm", "attn_q_norm"};
    attention.key_norm = (qd_names){"self_attn.k_norm", "attn_k_norm"};
    attention.qkv_bias = attention.out_bias =
        (qd_bias_rule){.allowed = true, .key = "attention_bias"};
    return attention;
}

qd_mlp_config qd_llama_mlp(qd_builder *b, const char *ffn_key) {
    b->arch->ffn = qd_read_size(b, ffn_key, QD_MAX_WIDTH, QD_REQUIRED);
    return (qd_mlp_config){.residual = before_mlp,
                           .gated = {.ffn = b->arch->ffn,
                                     .gate = {"mlp.gate_proj", "ffn_gate"},
                                     .up = {"mlp.up_proj", "ffn_up"},
                                     .down = {"mlp.down_proj", "ffn_down"}}};
}

qd_moe_config qd_llama_moe(void) {
    return (qd_moe_config){.residual = before_mlp,
                           .router = {"mlp.gate", "ffn_gate_inp"},
                           .routed = {.pool = "mlp.experts",
                                      .gate = {"gate_proj", "ffn_gate_exps"},
                                      .up = {"up_proj", "ffn_up_exps"},
                                      .down = {"down_proj", "ffn_down_exps"}}};
}

qd_moe_config qd_deepseek_moe(qd_builder *b, const char *shared_key) {
    qd_moe_config moe = qd_llama_moe();
    moe.router_bias = "e_score_correction_bias";
    moe.shared = (qd_gated_config){.ffn = b->arch->experts.ffn *
                                          (int64_t)qd_read_real(b, shared_key, 0, 64, 0),
                                   .gate = {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
                                   .up = {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
                                   .down = {"mlp.shared_experts.down_proj", "ffn_down_shexp"}};
    return moe;
}

const char *qd_layer_type(const qd_builder *b, int32_t layer) {
    return json_string_value(
        json_array_get(json_object_get(b->config, "layer_types"), (size_t)layer));
}

int32_t qd_layer_window(qd_builder *b) {
    if (!qd_json_flag(b->config, "use_sliding_window"))
        return 0;
    int32_t window = qd_read_size(b, "sliding_window", QD_MAX_CONTEXT, 0);
    double first = qd_read_real(b, "max_window_layers", 0, QD_MAX_CONTEXT, 0);
    const char *type = qd_layer_type(b, b->layer);
    bool slides = type ? strcmp(type, "sliding_attention") == 0 : b->layer >= first;
    return slides ? window : 0;
}

static void describe(qd_builder *b) {
    qd_add_llama_rope(b);
    b->arch->gguf = (qd_gguf_dialect){.name = "llama", .interleaved = true, .frequencies = true};
}

static void describe_layer(qd_builder *b) {
    qd_attention_config attention = qd_llama_attention(b);
    attention.qkv_bias = attention.out_bias =
        (qd_bias_rule){.allowed = true, .in_gguf = true, .key = "attention_bias"};
    qd_add_attention(b, attention);
    qd_mlp_config mlp = qd_llama_mlp(b, "intermediate_size");
    mlp.gated.bias = (qd_bias_rule){.allowed = true, .in_gguf = true, .key = "mlp_bias"};
    qd_add_mlp(b, mlp);
}

const qd_family qd_llama = {
    .name = "llama",
    .architectures = {"LlamaForCausalLM"},
    .types = {"llama"},
    .in_vllm = true,
    .in_sglang = true,
    QD_LLAMA_NAMES,
    .fixed = QD_LLAMA_FIXED,
    .defaults = QD_JSON({"max_position_embeddings" : 2048}),
    .describe = describe,
    .describe_layer = describe_layer,
};
