/* Gemma 4's text model. Norms follow each sublayer too, and a stored scalar ends each layer. Most
 * layers are local. The global ones have wider heads, of which RoPE turns only the fastest pairs.
 * The small models have per-layer embeddings, and their last layers read earlier layers' keys.
 * DiffusionGemma is the mixture of experts, trained again to refine a canvas. */
#include "core/model/canvas.h"
#include "core/model/families/llama.h"
#include "core/model/sublayers/layer_input.h"
#include "core/model/sublayers/parallel_moe.h"

enum { GLOBAL, LOCAL }; /* the RoPEs */

/* transformers makes the last layer global, whatever the config says. */
static bool is_local(qd_builder *b, int32_t layer) {
    const char *type = qd_layer_type(b, layer);
    return layer < b->arch->layers - 1 &&
           (type ? strcmp(type, "sliding_attention") == 0 : (layer + 1) % 6 != 0);
}

/* A layer's own settings in transformers' newer spelling, whose keys may have zeros in front. */
static const json_t *layer_settings(qd_builder *b, int32_t layer) {
    const char *key;
    json_t *settings;
    json_object_foreach (json_object_get(b->config, "per_layer_config"), key, settings)
        if (strtol(key, NULL, 10) == layer)
            return settings;
    return NULL;
}

static qd_attention_spec heads_of(qd_builder *b, int32_t layer) {
    const qd_arch *arch = b->arch;
    const json_t *config = b->config;
    bool local = is_local(b, layer);
    qd_attention_spec spec = {.heads = arch->heads,
                              .kv_heads = arch->kv_heads,
                              .head_dim = arch->head_dim,
                              .mask = arch->mask,
                              .scale = 1,
                              .rope = local ? LOCAL : GLOBAL,
                              .norms_values = true,
                              .values_are_keys =
                                  !local && qd_json_flag(config, "attention_k_eq_v")};
    spec.mask.window = local ? qd_read_size(b, "sliding_window", QD_MAX_CONTEXT, QD_REQUIRED) : 0;
    if (json_object_get(config, "per_layer_config")) {
        b->config = layer_settings(b, layer);
        spec.head_dim = qd_read_size(b, "head_dim", QD_MAX_HEAD_DIM, spec.head_dim);
        spec.kv_heads = qd_read_size(b, "num_key_value_heads", spec.heads, spec.kv_heads);
        if (json_object_size(b->config) > (size_t) !!json_object_get(b->config, "head_dim") +
                                              !!json_object_get(b->config, "num_key_value_heads"))
            QD_REFUSE(b, "In per_layer_config, quantd implements only head_dim and "
                         "num_key_value_heads.");
        b->config = config;
    } else if (!local) {
        spec.head_dim = qd_read_size(b, "global_head_dim", QD_MAX_HEAD_DIM, 512);
        if (spec.values_are_keys)
            spec.kv_heads =
                qd_read_size(b, "num_global_key_value_heads", spec.heads, spec.kv_heads);
    }
    if (spec.head_dim % 2 || spec.heads % spec.kv_heads)
        QD_REFUSE(b,
                  "config.json gives layer %d heads of an odd size, or key heads that do not "
                  "divide num_attention_heads.",
                  layer);
    return spec;
}

/* A proportional RoPE has a whole head's frequencies, with 0 in place of the slower ones. */
static void add_rope(qd_builder *b, const char *layer_type, int32_t width) {
    json_auto_t *settings = json_deep_copy(json_object_get(b->config, layer_type));
    bool proportional = qd_json_is(settings, "rope_type", "proportional");
    if (proportional)
        json_object_set_new(
            settings, "rope_type",
            json_string(json_object_get(settings, "factor") ? "linear" : "default"));
    qd_rope_spec *rope = &b->arch->ropes[qd_add_rope(b, settings, width)];
    const json_t *share = json_object_get(settings, "partial_rotary_factor");
    for (int32_t j = 0; proportional && share && j < width / 2; j++)
        if (j + 1 > json_number_value(share) * width / 2) {
            rope->frequencies[j] = 0;
            rope->custom = true;
        }
}

static int32_t first_borrower(qd_builder *b) {
    int32_t layers = b->arch->layers;
    return layers - (int32_t)qd_read_real(b, "num_kv_shared_layers", 0, layers - 1, 0);
}

/* The last layer of the same kind that has keys of its own, or -1. */
static int32_t lender_of(qd_builder *b, int32_t layer) {
    int32_t lender = first_borrower(b) - 1;
    while (lender >= 0 && is_local(b, lender) != is_local(b, layer))
        lender--;
    return lender;
}

static int32_t ffn_of(qd_builder *b, int32_t layer) {
    bool doubled = qd_json_flag(b->config, "use_double_wide_mlp") && layer >= first_borrower(b);
    return qd_read_size(b, "intermediate_size", QD_MAX_WIDTH, QD_REQUIRED) * (doubled ? 2 : 1);
}

static const char *gguf_objection(qd_builder *b) {
    const qd_arch *arch = b->arch;
    int32_t first = first_borrower(b);
    if (first < arch->layers && (first < 2 || !is_local(b, first - 2) || is_local(b, first - 1)))
        return "llama.cpp needs a local and then a global layer before those that share keys";
    if (arch->ropes[GLOBAL].factor != 1 || arch->ropes[LOCAL].factor != 1 ||
        arch->ropes[LOCAL].custom || !arch->ropes[GLOBAL].custom)
        return "llama.cpp has this family only with a proportional RoPE in its global layers";
    return NULL;
}

static void describe_gguf(qd_builder *b, int32_t input_size) {
    qd_arch *arch = b->arch;
    json_t *local = json_array(), *kv_heads = json_array(), *ffns = json_array();
    for (int32_t layer = 0; layer < arch->layers; layer++) {
        json_array_append_new(local, json_boolean(is_local(b, layer)));
        json_array_append_new(kv_heads, json_integer(heads_of(b, layer).kv_heads));
        json_array_append_new(ffns, json_integer(ffn_of(b, layer)));
    }
    int32_t wide = arch->ropes[GLOBAL].width, narrow = arch->ropes[LOCAL].width;
    arch->gguf = (qd_gguf_dialect){.name = "gemma4",
                                   .objection = gguf_objection(b),
                                   .frequencies = true,
                                   .windows = true,
                                   .any_router = true};
    qd_add_gguf_keys(b, "{s:o, s:o, s:o, s:i, s:i, s:i}", "attention.sliding_window_pattern", local,
                     "attention.head_count_kv", kv_heads, "feed_forward_length", ffns,
                     "attention.sliding_window",
                     qd_read_size(b, "sliding_window", QD_MAX_CONTEXT, QD_REQUIRED),
                     "attention.shared_kv_layers", arch->layers - first_borrower(b),
                     "embedding_length_per_layer_input", input_size);
    qd_add_gguf_keys(b, "{s:i, s:i, s:i, s:i, s:i, s:f, s:f}", "attention.key_length", wide,
                     "attention.value_length", wide, "attention.key_length_swa", narrow,
                     "attention.value_length_swa", narrow, "rope.dimension_count_swa", narrow,
                     "rope.freq_base_swa", arch->ropes[LOCAL].theta, "final_logit_softcapping",
                     arch->logit_cap);
}

static void describe(qd_builder *b) {
    qd_arch *arch = b->arch;
    if (qd_json_is(b->config, "use_bidirectional_attention", "all"))
        QD_REFUSE(b, "config.json sets use_bidirectional_attention to \"all\", which quantd does "
                     "not implement.");
    arch->embedding_scale = sqrtf((float)arch->width);
    arch->logit_cap = (float)qd_read_real(b, "final_logit_softcapping", 1e-3, 1e6, 0);
    add_rope(b, "full_attention", heads_of(b, arch->layers - 1).head_dim);
    add_rope(b, "sliding_attention", arch->head_dim);
    int32_t input_size = (int32_t)qd_read_real(b, "hidden_size_per_layer_input", 0, 4096, 0);
    if (input_size)
        qd_add_layer_inputs(b, input_size);
    if (qd_json_flag(b->config, "enable_moe_block")) {
        qd_read_experts(b, "num_experts", "moe_intermediate_size");
        arch->experts.router.normalize = true;
    }
    describe_gguf(b, input_size);
}

static void describe_diffusion(qd_builder *b) {
    describe(b);
    qd_add_conditioning(b);
    b->arch->gguf = (qd_gguf_dialect){0};
}

static void add_attention(qd_builder *b) {
    const qd_arch *arch = b->arch;
    qd_attention_config attention = qd_normed_attention(b);
    attention.residual.post_norm = (qd_names){"post_attention_layernorm", "post_attention_norm"};
    qd_attention_spec spec = attention.spec = heads_of(b, b->layer);
    int32_t first = first_borrower(b), lender = lender_of(b, b->layer);
    attention.lends_keys = first < arch->layers && lender == b->layer;
    if (b->layer >= first && lender >= 0)
        attention.keys_of = arch->blocks[lender].sublayers;
    if (spec.head_dim != arch->ropes[spec.rope].width ||
        (b->layer >= first && (lender < 0 || heads_of(b, lender).kv_heads != spec.kv_heads)))
        QD_REFUSE(b,
                  "config.json gives layer %d other heads than the rest of its type, or no "
                  "earlier layer to share keys with.",
                  b->layer);
    qd_add_attention(b, attention);
}

static void describe_layer(qd_builder *b) {
    add_attention(b);
    qd_mlp_config mlp = qd_llama_mlp(b, "intermediate_size");
    mlp.residual.norm.module = "pre_feedforward_layernorm";
    mlp.residual.post_norm = (qd_names){"post_feedforward_layernorm", "post_ffw_norm"};
    mlp.activation = QD_GELU_TANH;
    mlp.gated.ffn = ffn_of(b, b->layer);
    qd_sublayer *last = (b->arch->experts.count ? qd_add_parallel_moe : qd_add_mlp)(b, mlp);
    if (b->arch->layer_inputs.table)
        last = qd_add_layer_input(b);
    last->scalar = qd_add_vector(b, (qd_names){"layer_scalar", "layer_output_scale.weight"}, "", 1);
}

// clang-format off
#define GEMMA4(...)                                                                                \
    .in_vllm = true, .only_fused_experts = true, QD_LLAMA_NAMES, .describe_layer = describe_layer, \
    .dropped = "*.self_attn.[kv]_*", /* of layers that share keys */                               \
    .fixed = QD_JSON({"hidden_activation": "gelu_pytorch_tanh", "attention_bias": false}),         \
    .defaults = QD_JSON({                                                                          \
        "vocab_size": 262144, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, \
        "tie_word_embeddings": true, "sliding_attention": {"rope_theta": 1e4},                     \
        "full_attention": {                                                                        \
            "rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},        \
        __VA_ARGS__})

const qd_family qd_gemma4 = {
    .name = "gemma4",
    .architectures = {"Gemma4ForCausalLM"},
    .types = {"gemma4_text"},
    GEMMA4("max_position_embeddings": 131072, "sliding_window": 512,
           "hidden_size_per_layer_input": 256),
    .describe = describe,
};

const qd_family qd_gemma4_unified = {
    .name = "gemma4-unified",
    .architectures = {"Gemma4UnifiedForCausalLM"},
    .types = {"gemma4_unified_text"},
    GEMMA4("max_position_embeddings": 262144, "sliding_window": 1024),
    .implied = QD_JSON({"hidden_size_per_layer_input": 0, "enable_moe_block": false}),
    .describe = describe,
};

const qd_family qd_diffusion_gemma = {
    .name = "diffusion-gemma",
    .architectures = {"DiffusionGemmaDecoderModel"},
    .types = {"diffusion_gemma_text"},
    .objective = QD_DIFFUSION,
    .policy = "entropy_bound",
    .blocking = {.length = 256, .from_prompt = true, .causal_context = true},
    GEMMA4("max_position_embeddings": 131072, "sliding_window": 512, "final_logit_softcapping": 30),
    .implied = QD_JSON({
        "hidden_size_per_layer_input": 0, "enable_moe_block": true, "attention_k_eq_v": true,
        "num_kv_shared_layers": 0}),
    .describe = describe_diffusion,
};
// clang-format on
