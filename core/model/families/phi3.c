/* Phi-3 and Phi-4: Llama with fused projections, and a RoPE that may turn only part of each head.
 *
 * LongRoPE (arXiv:2402.13753) divides each frequency by a factor of its own: from one list while a
 * sequence fits the original context, and from another beyond it. quantd's passes stay within the
 * original context. A GGUF file gets both lists, and the whole context. */
#include "core/model/families/llama.h"

static void read_factors(qd_builder *b, const char *key, qd_gguf_vector *into, int32_t count) {
    const json_t *list = json_object_get(b->config, key);
    bool fits = json_array_size(list) == (size_t)count;
    into->count = count;
    for (int32_t j = 0; j < count; j++) {
        into->values[j] = (float)json_number_value(json_array_get(list, (size_t)j));
        fits &= into->values[j] >= 1e-6F && into->values[j] <= 1e6F;
    }
    if (!fits)
        QD_REFUSE(b, "config.json must give %s as a list of %d numbers, from 1e-06 to 1000000.",
                  key, count);
}

static void read_long_rope(qd_builder *b) {
    qd_arch *arch = b->arch;
    qd_rope_spec *rope = arch->ropes;
    qd_gguf_vector *near = &arch->gguf.vectors[0], *far = &arch->gguf.vectors[1];
    near->name = "rope_factors_short.weight";
    far->name = "rope_factors_long.weight";
    read_factors(b, "short_factor", near, rope->width / 2);
    read_factors(b, "long_factor", far, rope->width / 2);
    for (int32_t j = 0; b->ok && j < near->count; j++)
        rope->frequencies[j] /= near->values[j];
    double original = qd_read_real(b, "original_max_position_embeddings", 2, QD_MAX_CONTEXT, 4096);
    double factor = qd_read_real(b, "factor", 0, 1e6, arch->context / original);
    rope->gain = (float)qd_read_real(b, "attention_factor", 0, 1e3,
                                     sqrt(1 + log(fmax(factor, 1)) / log(original)));
    arch->gguf.context = arch->context;
    qd_add_gguf_keys(b, "{s:i}", "rope.scaling.original_context_length", (int)original);
    arch->context = QD_MIN(arch->context, (int32_t)original);
}

static void describe(qd_builder *b) {
    qd_arch *arch = b->arch;
    arch->gguf = (qd_gguf_dialect){.name = "phi3", .square = true, .rstrip_name = "phi3"};
    json_auto_t *plain =
        json_pack("{s:O*}", "rope_theta", json_object_get(b->config, "rope_theta"));
    qd_add_rope(b, plain, qd_read_rotary_width(b));
    const char *type = qd_json_string(b->config, "rope_type");
    if (!type || strcmp(type, "default") == 0)
        return;
    /* The first checkpoints had the other two names for it. */
    if (strcmp(type, "longrope") != 0 && strcmp(type, "su") != 0 && strcmp(type, "yarn") != 0)
        QD_REFUSE(b,
                  "config.json asks for the RoPE scaling \"%.40s\". This family has default and "
                  "longrope.",
                  type);
    read_long_rope(b);
}

static void describe_layer(qd_builder *b) {
    qd_attention_config attention = qd_llama_attention(b);
    attention.query = attention.key = attention.value =
        (qd_names){"self_attn.qkv_proj", "attn_qkv"};
    attention.spec.mask.window = qd_read_size(b, "sliding_window", QD_MAX_CONTEXT, 0);
    qd_add_attention(b, attention);
    qd_mlp_config mlp = qd_llama_mlp(b, "intermediate_size");
    mlp.gated.gate = mlp.gated.up = (qd_names){"mlp.gate_up_proj", "ffn_up"};
    qd_add_mlp(b, mlp);
}

// clang-format off
const qd_family qd_phi3 = {
    .name = "phi3",
    .architectures = {"Phi3ForCausalLM"},
    .types = {"phi3"},
    .former_code = "modeling_phi3.Phi3ForCausalLM",
    .in_vllm = true,
    QD_LLAMA_NAMES,
    .fixed = QD_JSON({"hidden_act": "silu", "is_causal": true}),
    .defaults = QD_JSON({"rms_norm_eps": 1e-5, "max_position_embeddings": 4096}),
    .describe = describe,
    .describe_layer = describe_layer,
};
// clang-format on
