/* Model families. A family is data: config keys, tensor names and a few switches over one block. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "core/base/error.h"

/* What a family's config.json calls the sizes. */
typedef struct {
    const char *layers, *width, *ffn, *heads, *kv_heads, *vocabulary, *context, *tied;
} qd_config_keys;

/* Module names. Those from `attention_norm` on follow `layer` and the layer's number. */
typedef struct {
    const char *embedding, *final_norm, *head, *layer;
    const char *attention_norm, *qkv[3], *out;
    const char *mlp_norm, *mlp[3]; /* gate, up, down */
} qd_module_names;

typedef struct {
    const char *name;
    const char *architectures[3]; /* as config.json lists them */
    const qd_config_keys *keys;
    const qd_module_names *modules;
    const char *fixed;  /* JSON: keys that change the arithmetic, with the one value implemented */
    const char *policy; /* how it is usually decoded */
    bool shift;         /* position i is predicted from the output at i - 1 */
} qd_family;

extern const qd_family qd_families[];
extern const size_t qd_family_count;

/* Refuses a config of no known family, or one with a setting that is not implemented. */
const qd_family *qd_family_of(const json_t *config, qd_error *err);
