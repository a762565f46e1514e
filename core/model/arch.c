#include "core/model/arch.h"

#include "core/base/json.h"

enum {
    MAX_WIDTH = 1 << 17,
    MAX_VOCABULARY = 1 << 21,
    MAX_CONTEXT = 1 << 30,
    MAX_ALL_EXPERTS = 1 << 16
};

/* Reads config keys in turn and keeps the first error. */
typedef struct {
    const json_t *config;
    qd_error *err;
    bool ok;
} reader;

#define REQUIRED NAN
#define REFUSE(r, ...) ((r)->ok = (r)->ok && qd_fail((r)->err, QD_INVALID, __VA_ARGS__))

static double read_real(reader *r, const char *key, double low, double high, double absent) {
    json_t *given = json_object_get(r->config, key);
    double value = !given || json_is_null(given) ? absent
                   : json_is_number(given)       ? json_number_value(given)
                                                 : NAN;
    if (value == absent || (value >= low && value <= high))
        return value;
    REFUSE(r, "config.json must give %s, from %.10g to %.10g.", key, low, high);
    return high;
}

static int32_t read_size(reader *r, const char *key, double high, double absent) {
    return (int32_t)read_real(r, key, 1, high, absent);
}

static void read_sizes(reader *r, qd_arch *arch) {
    const qd_config_keys *keys = arch->family->keys;
    arch->layers = read_size(r, keys->layers, QD_MAX_LAYERS, REQUIRED);
    arch->width = read_size(r, keys->width, MAX_WIDTH, REQUIRED);
    arch->heads = read_size(r, keys->heads, QD_MAX_FACTOR, REQUIRED);
    arch->kv_heads = read_size(r, keys->kv_heads, arch->heads, arch->heads);
    int32_t even_share = arch->width / arch->heads;
    arch->head_dim = read_size(r, "head_dim", QD_MAX_HEAD_DIM, even_share);
    arch->vocabulary = read_size(r, keys->vocabulary, MAX_VOCABULARY, REQUIRED);
    arch->context = read_size(r, keys->context, MAX_CONTEXT, REQUIRED);
    if (arch->heads % arch->kv_heads)
        REFUSE(r, "In config.json, %s must divide %s.", keys->kv_heads, keys->heads);
    if (!arch->head_dim || arch->head_dim % 2 || arch->head_dim > QD_MAX_HEAD_DIM)
        REFUSE(r, "config.json gives heads of %d values. quantd takes even sizes up to %d.",
               arch->head_dim, QD_MAX_HEAD_DIM);
}

/* Each scaling slows some frequencies by `factor`, and blends between. This is the share of pair j
 * that stays fast. */
static double llama3_share(reader *r, double frequency) {
    double turns = read_size(r, "original_max_position_embeddings", MAX_CONTEXT, REQUIRED) *
                   frequency / (2 * M_PI);
    double low = read_real(r, "low_freq_factor", 0, 1e6, REQUIRED);
    return (turns - low) / (read_real(r, "high_freq_factor", low, 1e6, REQUIRED) - low);
}

static double yarn_share(reader *r, qd_arch *arch, int32_t j) {
    double context = arch->rope_scaling.yarn_context =
        read_size(r, "original_max_position_embeddings", MAX_CONTEXT, arch->context);
    double fast = read_real(r, "beta_fast", 1e-6, 1e6, 32),
           slow = read_real(r, "beta_slow", 1e-6, 1e6, 1);
    double pairs = arch->head_dim / (2 * log(arch->rope_theta));
    double low = pairs * log(context / (2 * M_PI * fast));
    double high = pairs * log(context / (2 * M_PI * slow));
    bool whole = !json_is_false(json_object_get(r->config, "truncate"));
    arch->rope_scaling.custom = fast != 32 || slow != 1 || !whole;
    low = fmax(whole ? floor(low) : low, 0);
    high = fmin(whole ? ceil(high) : high, arch->head_dim - 1);
    return 1 - (j - low) / (high == low ? 0.001 : high - low);
}

static double yarn_gain(reader *r, double factor) {
    double above = read_real(r, "mscale", 0, 1e3, 0),
           below = read_real(r, "mscale_all_dim", 0, 1e3, 0);
    double step = 0.1 * log(factor);
    return read_real(r, "attention_factor", 0, 1e3,
                     above > 0 && below > 0 ? (1 + above * step) / (1 + below * step) : 1 + step);
}

static void read_rope(reader *r, qd_arch *arch) {
    const char *type = qd_json_string(r->config, "rope_type");
    bool scaled = type && strcmp(type, "default") != 0;
    bool llama3 = scaled && strcmp(type, "llama3") == 0, yarn = scaled && strcmp(type, "yarn") == 0;
    if (scaled && !llama3 && !yarn && strcmp(type, "linear") != 0)
        REFUSE(
            r,
            "config.json asks for the RoPE scaling \"%.40s\". quantd implements default, linear, "
            "llama3 and yarn.",
            type);
    arch->rope_theta = read_real(r, "rope_theta", 2, 1e15, 10000);
    double factor = scaled ? read_real(r, "factor", 1, 1e6, REQUIRED) : 1;
    arch->rope_scaling = (qd_rope_scaling){factor, .custom = llama3};
    arch->rope_gain = yarn ? (float)yarn_gain(r, factor) : 1;
    for (int32_t j = 0; r->ok && j < arch->head_dim / 2; j++) {
        double frequency = pow(arch->rope_theta, -2.0 * j / arch->head_dim);
        double fast = llama3 ? llama3_share(r, frequency) : yarn ? yarn_share(r, arch, j) : 0;
        fast = fmin(fmax(fast, 0), 1);
        arch->frequencies[j] = (float)(frequency * (fast + (1 - fast) / factor));
    }
}

static void read_windows(reader *r, qd_arch *arch) {
    if (!qd_json_flag(r->config, "use_sliding_window"))
        return;
    arch->window = read_size(r, "sliding_window", MAX_CONTEXT, 0);
    json_t *types = json_object_get(r->config, "layer_types");
    double first = read_real(r, "max_window_layers", 0, MAX_CONTEXT, 0);
    for (int32_t i = 0; i < arch->layers; i++) {
        const char *type = json_string_value(json_array_get(types, (size_t)i));
        arch->slides[i] =
            arch->window && (type ? strcmp(type, "sliding_attention") == 0 : i >= first);
    }
}

/* Dual chunk attention is plain attention within the first chunk, so the context ends there. */
static void read_dual_chunks(reader *r, qd_arch *arch) {
    if (!qd_json_truthy(r->config, "dual_chunk_attention_config"))
        return;
    reader chunks = {json_object_get(r->config, "dual_chunk_attention_config"), r->err, r->ok};
    int32_t size = read_size(&chunks, "chunk_size", MAX_CONTEXT, REQUIRED);
    int32_t unscaled = read_size(&chunks, "original_max_position_embeddings", MAX_CONTEXT, size);
    arch->context = QD_MIN(arch->context, QD_MIN(size, unscaled));
    r->ok = chunks.ok;
}

/* Each family has one of these ways to say which layers are dense. */
static bool layer_routes(reader *r, const qd_arch *arch, int32_t layer) {
    json_t *flag = json_array_get(json_object_get(r->config, "moe_layer_freq"), (size_t)layer);
    json_t *dense = json_object_get(r->config, "mlp_only_layers");
    if (json_array_size(dense) > QD_MAX_LAYERS)
        REFUSE(r, "config.json's mlp_only_layers is over the limit of %d layers.", QD_MAX_LAYERS);
    for (size_t i = 0; r->ok && i < json_array_size(dense); i++)
        if (json_number_value(json_array_get(dense, i)) == layer)
            return false;
    return layer >= arch->experts.first_layer && (!flag || json_number_value(flag) != 0) &&
           (layer + 1) % read_size(r, "decoder_sparse_step", QD_MAX_LAYERS, 1) == 0;
}

static void read_groups(reader *r, qd_experts *e) {
    qd_router *router = &e->router;
    router->groups = read_size(r, "n_group", e->count, 1);
    router->top_groups = read_size(r, "topk_group", router->groups, router->groups);
    int32_t size = e->count / router->groups;
    if (router->top_groups < router->groups &&
        (e->count % router->groups || size < 2 || router->top_groups * size < router->top_k))
        REFUSE(r, "In config.json, n_group must split the experts into equal groups of two or "
                  "more, and topk_group of those must hold num_experts_per_tok.");
}

static void read_experts(reader *r, qd_arch *arch) {
    const qd_expert_names *names = arch->family->experts;
    qd_experts *e = &arch->experts;
    e->count = read_size(r, names->count_key, QD_MAX_EXPERTS, REQUIRED);
    if (e->count * arch->layers > MAX_ALL_EXPERTS)
        REFUSE(r, "config.json has more than the limit of %d experts in all layers.",
               MAX_ALL_EXPERTS);
    e->ffn = read_size(r, names->ffn_key, MAX_WIDTH, REQUIRED);
    if (names->always_on[0])
        e->always_on_ffn = e->ffn * (int32_t)read_real(r, "n_shared_experts", 0, 64, 0);
    e->pre_gate = qd_json_flag(r->config, "pre_gate");
    e->first_layer = (int32_t)read_real(r, "first_k_dense_replace", e->pre_gate, QD_MAX_LAYERS,
                                        e->pre_gate ? REQUIRED : 0);
    e->share = read_size(r, "experts_shared_frequency", QD_MAX_LAYERS, 1);
    e->router = (qd_router){read_size(r, "num_experts_per_tok", e->count, REQUIRED),
                            qd_json_is(r->config, "scoring_func", "sigmoid"),
                            qd_json_flag(r->config, "norm_topk_prob"),
                            (float)read_real(r, "routed_scaling_factor", 1e-6, 1e6, 1), 1};
    if (names->router_bias)
        read_groups(r, e);
    for (int32_t i = 0; i < arch->layers; i++) {
        arch->routes[i] = layer_routes(r, arch, i);
        if (e->share > 1 && i >= e->first_layer && !arch->routes[i])
            REFUSE(r, "config.json puts the dense layer %d among layers that share experts.", i);
    }
}

bool qd_arch_parse(qd_arch *arch, const json_t *config, qd_error *err) {
    const qd_family *family = qd_family_of(config, err);
    if (!family)
        return false;
    json_auto_t *complete = qd_family_complete(family, config);
    reader r = {complete, err, true};
    *arch = (qd_arch){family, .causal = qd_family_is_causal(family),
                      .tied = qd_json_flag(config, family->keys->tied)};
    read_sizes(&r, arch);
    read_rope(&r, arch);
    read_windows(&r, arch);
    read_dual_chunks(&r, arch);
    if (family->experts)
        read_experts(&r, arch);
    if (memchr(arch->routes, false, (size_t)arch->layers))
        arch->ffn = read_size(&r, family->ffn_key ? family->ffn_key : "intermediate_size",
                              MAX_WIDTH, REQUIRED);
    arch->epsilon = (float)read_real(&r, "rms_norm_eps", 1e-30, 1, 1e-6);
    arch->mask_token =
        arch->causal ? -1 : (int32_t)read_real(&r, "mask_token_id", 0, arch->vocabulary - 1, -1);
    memset(arch->end_tokens, -1, sizeof arch->end_tokens);
    return r.ok && qd_arch_add_end_tokens(arch, config, err);
}

bool qd_arch_add_end_tokens(qd_arch *arch, const json_t *config, qd_error *err) {
    json_t *given = json_object_get(config, "eos_token_id");
    for (size_t i = 0; i < QD_MAX(json_array_size(given), 1); i++) {
        json_t *id = json_is_array(given) ? json_array_get(given, i) : given;
        double token = json_is_number(id) ? json_number_value(id) : -1;
        if (token < 0 || token >= arch->vocabulary || qd_arch_ends_with(arch, (int32_t)token))
            continue;
        int place = 0;
        while (place < QD_MAX_END_TOKENS && arch->end_tokens[place] >= 0)
            place++;
        if (place == QD_MAX_END_TOKENS)
            return qd_fail(err, QD_INVALID, "eos_token_id is over the limit of %d tokens.",
                           QD_MAX_END_TOKENS);
        arch->end_tokens[place] = (int32_t)token;
    }
    return true;
}

bool qd_arch_ends_with(const qd_arch *arch, int32_t token) {
    for (int i = 0; i < QD_MAX_END_TOKENS; i++)
        if (arch->end_tokens[i] == token)
            return true;
    return false;
}
