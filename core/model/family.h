/* Model families. A family is data: config keys, tensor names and a few switches over one block. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "core/base/error.h"

/* What a family's config.json calls the sizes. */
typedef struct {
    const char *layers, *width, *heads, *kv_heads, *vocabulary, *context, *tied;
} qd_config_keys;

/* Module names. Those from `attention_norm` on follow `layer` and the layer's number. */
typedef struct {
    const char *embedding, *final_norm, *head, *layer;
    const char *attention_norm, *qkv[3], *out;
    const char *mlp_norm, *mlp[3]; /* gate, up, down */
    const char *qk_norms[2];
} qd_module_names;

typedef struct {
    const char *count_key, *ffn_key;
    const char *router, *router_bias; /* the second is a tensor of the first, or NULL */
    const char *experts, *mlp[3];     /* expert 7's gate is EXPERTS.7.MLP[0] */
    const char *always_on[3];
} qd_expert_names;

typedef struct {
    const char *name;
    const char *architectures[2]; /* as config.json lists them */
    const qd_config_keys *keys;
    const qd_module_names *modules;
    const char *policy; /* how it is usually decoded; "greedy" makes it causal */
    /* Three JSON objects of config keys, or NULL: the one value implemented, for a key that would
     * change the arithmetic; values for keys that are absent; and values that the family's code
     * uses whatever the config says. */
    const char *fixed, *defaults, *implied;
    const char *ffn_key; /* NULL for "intermediate_size" */
    const qd_expert_names *experts;
    bool shift; /* a diffusion model that predicts position i from the output at i - 1 */
    bool qk_norm;
    const char *types[2]; /* its values of "model_type" */
    bool own_code;        /* transformers lacks it, so its checkpoints bring their code */
} qd_family;

extern const qd_family qd_families[];
extern const size_t qd_family_count;

bool qd_family_is_causal(const qd_family *family);

/* Refuses a config of no known family, or one with a setting that is not implemented. */
const qd_family *qd_family_of(const json_t *config, qd_error *err);
/* A copy of the config, with the family's defaults and implied values, and in one spelling. */
json_t *qd_family_complete(const qd_family *family, const json_t *config);
