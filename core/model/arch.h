/* The description of one model, which its family builds from config.json.
 *
 * A model is an embedding, layers, a final norm and a head. A layer is a list of sublayers, each of
 * which adds to the state, and every weight is a row in one table of tensors. */
#pragma once

#include "core/model/tensor_spec.h"
#include "core/model/wrapper.h"
#include "kernels/backend.h"

enum {
    QD_MAX_LAYERS = 512,
    QD_MAX_EXPERTS = 1024,
    QD_MAX_END_TOKENS = 64,
    QD_MAX_LINEARS = 4, /* of a sublayer */
    QD_MAX_OWN_TENSORS = 6,
    QD_MAX_ROPES = 2,
    QD_MAX_BLOCK_LENGTH = 1024,
};

typedef struct {
    int32_t width; /* of each head's part that turns */
    double theta;
    float frequencies[QD_MAX_HEAD_DIM / 2]; /* scaled */
    float gain;                             /* multiplies the cosines and sines */
    /* The scaling, for a runtime that works the frequencies out itself. */
    double factor;
    int32_t yarn_context; /* the original context; 0 unless it is YaRN */
    bool custom;          /* neither linear nor YaRN with its default ramp */
} qd_rope_spec;

typedef struct {
    int32_t heads, kv_heads, head_dim;
    qd_mask mask;
    float scale;  /* of the scores */
    int32_t rope; /* which of the model's */
    bool gated;   /* each query is followed by the logits of a gate on its head's output */
    bool norms_values, values_are_keys;
} qd_attention_spec;

/* A head's query and key have a plain part and then one that turns. */
typedef struct {
    int32_t query_rank; /* 0 where queries come straight from the state */
    int32_t rank, plain_dim, value_dim;
    bool adjacent; /* RoPE's pairs */
} qd_latent_spec;

typedef struct {
    int32_t key_heads, heads, key_dim, value_dim, taps;
} qd_delta_spec;

/* x = scalar * (x + residual_factor * post_norm(type(norm(x)))) */
typedef struct qd_sublayer {
    const struct qd_sublayer_type *type;
    int32_t layer;
    const qd_tensor_spec *norm, *post_norm, *scalar; /* each may be NULL */
    float residual_factor;
    bool saves_input; /* norm(x) goes on beside the state, for the next layer's router */
    const qd_tensor_spec *linears[QD_MAX_LINEARS]; /* in the order that they run; some NULL */
    int64_t cache_first, cache_width;              /* among the values that a token caches */
    int64_t memory_first, memory_width;            /* among those that a whole sequence keeps */
    int32_t carried; /* where it leaves or finds something in the state, beside x; else 0 */

    /* Each type uses some of these. */
    qd_attention_spec attention;
    const struct qd_sublayer *keys_of; /* an earlier one, whose keys and values it reads */
    qd_latent_spec latent;
    const qd_tensor_spec *own[QD_MAX_OWN_TENSORS]; /* small ones, numbered by its type */
    qd_activation activation;
    const qd_tensor_spec *router, *router_bias;
} qd_sublayer;

/* The layers that are loaded, calibrated and written together: one, or all that share a pool of
 * experts. */
typedef struct {
    int32_t first_layer, layer_count;
    const qd_sublayer *sublayers;
    int32_t sublayer_count;
    const qd_tensor_spec *tensors;
    int32_t tensor_count;
} qd_block_spec;

/* A small tensor that comes from the config. */
typedef struct {
    const char *name;
    int32_t count; /* left out if 0 */
    float values[QD_MAX_HEAD_DIM / 2];
} qd_gguf_vector;

/* What llama.cpp calls the model, and what it computes for that name. */
typedef struct {
    const char *name;        /* NULL if it lacks the family */
    const char *objection;   /* why it would compute something else for this config, or NULL */
    bool interleaved;        /* RoPE turns adjacent rows, where the source pairs j with j + half */
    bool frequencies;        /* takes a factor for each of RoPE's frequencies */
    bool square;             /* the heads must fill the width exactly */
    bool normalizes;         /* the chosen experts' weights */
    bool needs_head;         /* of its own, even if it is tied */
    bool windows;            /* it applies the sliding windows, which keys then describe */
    int32_t context;         /* where it runs longer sequences than quantd does; else 0 */
    const char *rstrip_name; /* a general.name for which it drops whitespace after added tokens */
    bool any_router;         /* it reads all about the router, and dense layers, from keys */
    qd_gguf_vector vectors[2];
} qd_gguf_dialect;

/* A copy borrows the tables. */
typedef struct {
    const qd_family *family;
    const qd_wrapper *wrapper; /* or NULL */
    const qd_module_names *modules;
    int32_t layers, width, heads, kv_heads, head_dim, vocabulary, context;
    int32_t ffn;         /* of its dense layers; 0 if it has none */
    int32_t state_width; /* `width`, and all that sublayers carry beside x */
    int64_t cache_width, memory_width;
    float epsilon, embedding_scale, logit_scale;
    float logit_cap;                       /* 0 for none */
    bool tied;                             /* the head is the embedding */
    int32_t mask_token;                    /* -1 where the config leaves it to the tokenizer */
    qd_mask mask;                          /* its attention's, but for any window */
    int32_t end_tokens[QD_MAX_END_TOKENS]; /* -1 after the last; the first closes documents */
    qd_rope_spec ropes[QD_MAX_ROPES];
    int32_t rope_count;
    struct {
        int32_t count, ffn;
        qd_router router;
    } experts;
    qd_delta_spec delta;
    bool tiled_heads; /* those of the delta rule are in llama.cpp's order: see qd_delta_rule */
    struct {
        const qd_tensor_spec *table, *projection, *norm; /* NULL in most models */
        int32_t carried;
    } layer_inputs; /* see sublayers/layer_input.h */
    struct {
        const qd_tensor_spec *norm, *gate_up, *down; /* NULL in most models */
    } conditioning;                                  /* see canvas.h */
    qd_gguf_dialect gguf;
    json_t *gguf_keys; /* that add to or replace those of every family; a null removes one */

    qd_tensor_spec *tensors;
    qd_sublayer *sublayers;
    qd_block_spec *blocks;
    int32_t tensor_count, sublayer_count, block_count;
    const qd_tensor_spec *embedding, *final_norm, *head;
} qd_arch;

/* Leaves nothing to free on failure. */
bool qd_arch_parse(qd_arch *arch, const json_t *config, qd_error *err);
/* Accepts one that is zeroed. */
void qd_arch_free(qd_arch *arch);

#define QD_EACH_TENSOR(spec, table)                                                                \
    for (const qd_tensor_spec *(spec) = (table)->tensors;                                          \
         (spec) < (table)->tensors + (table)->tensor_count; (spec)++)
#define QD_EACH_LINEAR(spec, table)                                                                \
    QD_EACH_TENSOR (spec, table)                                                                   \
        if ((spec)->kind == QD_LINEAR)
#define QD_EACH_SUBLAYER(sublayer, table)                                                          \
    for (const qd_sublayer *(sublayer) = (table)->sublayers;                                       \
         (sublayer) < (table)->sublayers + (table)->sublayer_count; (sublayer)++)

static inline bool qd_is_autoregressive(const qd_arch *arch) {
    return arch->family->objective == QD_AUTOREGRESSIVE;
}

/* Whether it is a diffusion model that finishes one block of tokens before it starts the next. */
static inline bool qd_decodes_in_blocks(const qd_arch *arch) {
    return arch->mask.block > 0;
}

/* Whether it has no masks, and refines a block of random tokens instead. */
static inline bool qd_refines_canvas(const qd_arch *arch) {
    return arch->conditioning.norm;
}

/* The tensor that the logits are made with. */
static inline const qd_tensor_spec *qd_arch_head(const qd_arch *arch) {
    return arch->tied ? arch->embedding : arch->head;
}

/* Whether any layers use one pool of experts. */
bool qd_arch_shares_pools(const qd_arch *arch);
/* The sublayer that is a linear's use number `use`. */
const qd_sublayer *qd_use_of(const qd_tensor_spec *linear, int32_t use);

/* The layer that a tensor's name puts it in, or QD_NO_LAYER. */
int32_t qd_tensor_layer(const qd_arch *arch, const char *name);
/* How long the name is of the draft module that a tensor is in, such as "mtp"; 0 if it is in none
 * that the servers know. */
int qd_draft_module(const qd_arch *arch, const char *name);
/* {name: {"shape": [...], "optional": bool}} for every tensor that a checkpoint may hold. */
json_t *qd_arch_tensors(const qd_arch *arch);

/* Adds the ids of a config's "eos_token_id", which may be a list. */
bool qd_arch_add_end_tokens(qd_arch *arch, const json_t *config, qd_error *err);
bool qd_arch_ends_with(const qd_arch *arch, int32_t token);
