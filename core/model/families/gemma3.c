/* Gemma 3's text model (arXiv:2503.19786). Norms multiply by 1 + w, and follow each sublayer too.
 * Most layers are local: they have a sliding window, and a RoPE of their own. */
#include "core/model/families/llama.h"

enum { GLOBAL, LOCAL }; /* the RoPEs */

static bool is_local(qd_builder *b, int32_t layer) {
    const char *type = qd_layer_type(b, layer);
    return type ? strcmp(type, "sliding_attention") == 0
                : (layer + 1) % qd_read_size(b, "sliding_window_pattern", QD_MAX_CONTEXT, 6) != 0;
}

static int32_t window(qd_builder *b) {
    return qd_read_size(b, "sliding_window", QD_MAX_CONTEXT, QD_REQUIRED);
}

static float score_scale(qd_builder *b) {
    return 1 / sqrtf((float)qd_read_real(b, "query_pre_attn_scalar", 1e-6, 1e12, 256));
}

/* transformers 5 has settings for each type of layer. `older` has those of earlier versions. */
static void add_rope(qd_builder *b, const char *layer_type, const json_t *older) {
    json_t *own = json_object_get(b->config, layer_type);
    json_auto_t *settings = json_deep_copy(json_is_object(own) ? own : older);
    json_object_update_missing_new(settings, json_pack("{s:O*, s:O*}", "rope_theta",
                                                       json_object_get(older, "rope_theta"),
                                                       "rope_type", json_object_get(own, "type")));
    qd_add_rope(b, settings, b->arch->head_dim);
}

/* In llama.cpp the last of every `period` layers is global, and the scores' scale has no key. */
static const char *gguf_objection(qd_builder *b, int32_t period) {
    enum { LAYERS_OF_27B = 62 };
    const qd_arch *arch = b->arch;
    for (int32_t layer = 0; layer < arch->layers; layer++)
        if (is_local(b, layer) != ((layer + 1) % period != 0))
            return "llama.cpp needs this family's layer_types to repeat evenly";
    int32_t scalar = arch->layers == LAYERS_OF_27B ? arch->width / arch->heads : arch->head_dim;
    if (score_scale(b) != 1 / sqrtf((float)scalar))
        return "llama.cpp ignores query_pre_attn_scalar, and would scale this model's scores "
               "differently";
    if (arch->ropes[GLOBAL].yarn_context || arch->ropes[LOCAL].yarn_context ||
        arch->ropes[LOCAL].factor != 1)
        return "llama.cpp scales this family's RoPE only linearly, and only in global layers";
    return NULL;
}

static void describe(qd_builder *b) {
    qd_arch *arch = b->arch;
    b->norm_offset = 1;
    arch->embedding_scale = sqrtf((float)arch->width);
    json_auto_t *local =
        json_pack("{s:O}", "rope_theta", json_object_get(b->config, "rope_local_base_freq"));
    add_rope(b, "full_attention", b->config);
    add_rope(b, "sliding_attention", local);
    int32_t period = 1;
    while (period <= arch->layers && is_local(b, period - 1))
        period++;
    arch->gguf = (qd_gguf_dialect){
        .name = "gemma3", .objection = gguf_objection(b, period), .windows = true};
    qd_add_gguf_keys(b, "{s:o?, s:i, s:f}", "attention.sliding_window",
                     period > 1 ? json_integer(window(b)) : NULL,
                     "attention.sliding_window_pattern", period, "rope.freq_base_swa",
                     arch->ropes[LOCAL].theta);
}

static void describe_layer(qd_builder *b) {
    qd_attention_config attention = qd_normed_attention(b);
    attention.residual.post_norm = (qd_names){"post_attention_layernorm", "post_attention_norm"};
    attention.spec.scale = score_scale(b);
    if (is_local(b, b->layer)) {
        attention.spec.rope = LOCAL;
        attention.spec.mask.window = window(b);
    }
    qd_add_attention(b, attention);
    qd_mlp_config mlp = qd_llama_mlp(b, "intermediate_size");
    mlp.residual.norm.module = "pre_feedforward_layernorm";
    mlp.residual.post_norm = (qd_names){"post_feedforward_layernorm", "post_ffw_norm"};
    mlp.activation = QD_GELU_TANH;
    qd_add_mlp(b, mlp);
}

// clang-format off
const qd_family qd_gemma3 = {
    .name = "gemma3",
    .architectures = {"Gemma3ForCausalLM"},
    .types = {"gemma3_text"},
    .in_vllm = true,
    QD_LLAMA_NAMES,
    .fixed = QD_JSON({
        "hidden_activation": "gelu_pytorch_tanh", "attn_logit_softcapping": null,
        "final_logit_softcapping": null, "use_bidirectional_attention": false,
        "partial_rotary_factor": 1, "is_causal": true}),
    .defaults = QD_JSON({
        "vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131072, "tie_word_embeddings": true, "sliding_window": 4096,
        "rope_theta": 1e6, "rope_local_base_freq": 1e4}),
    .describe = describe,
    .describe_layer = describe_layer,
};
// clang-format on
