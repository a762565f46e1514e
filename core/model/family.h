/* Model families. Each is a qd_family in families/, and is listed in family.c. docs/extending.md
 * says how to add one. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "core/base/error.h"

/* What a family's config.json calls the sizes. */
typedef struct {
    const char *layers, *width, *heads, *kv_heads, *vocabulary, *context, *tied;
} qd_config_keys;

/* The modules outside the layers, and what stands before a layer's number. */
typedef struct {
    const char *embedding, *final_norm, *head, *layer;
} qd_module_names;

/* What a model is trained to predict. Which keys a query sees is each sublayer's own mask. */
typedef enum { QD_AUTOREGRESSIVE, QD_DIFFUSION } qd_objective;

struct qd_builder;

/* How a diffusion model that decodes one block after another cuts a sequence. */
typedef struct {
    int32_t length;   /* unless the config has another; 0 where every token sees every other */
    int32_t run;      /* masks may commit only in the first run of so many that has any; 0: all */
    bool from_prompt; /* a block starts where the prompt ends, and not at multiples of its length */
    bool causal_context; /* with that: the prompt and the finished blocks see only what is before */
} qd_blocking;

typedef struct qd_family {
    const char *name;
    const char *architectures[3]; /* as config.json lists them */
    const char *types[3];         /* their values of "model_type", and then any other spellings */
    bool own_code;                /* transformers lacks it, so its checkpoints bring their code */
    const char *former_code;      /* in auto_map entries left from before transformers had it */
    bool in_vllm, in_sglang;
    bool sglang_unmapped; /* SGLang's class does not say which modules its fused ones are made of */
    bool drafts;          /* the servers know its layers for speculative decoding */
    bool only_fused_experts; /* transformers cannot read its experts from a tensor each */
    qd_objective objective;
    const char *policy; /* how a diffusion model is usually decoded */
    bool shift;         /* a diffusion model that predicts position i from the output at i - 1 */
    const char *mask;   /* its token, where the config has no id for it; NULL for <|mask|> */
    qd_blocking blocking;
    double threshold; /* that its makers decode with, under the policy of that name */
    /* A family with the same names and layers that decodes in blocks. */
    const struct qd_family *in_blocks;

    const qd_config_keys *keys;
    const qd_module_names *modules;
    struct {
        const char *from, *to;
    } renames[3];        /* parts of tensors' names that some savers spell otherwise */
    const char *dropped; /* a glob of layers' tensors that, where unused, transformers drops too */
    /* Three JSON objects of config keys, or NULL: the one value implemented, for a key that would
     * change the arithmetic; values for keys that are absent; and values that the family's code
     * uses whatever the config says. */
    const char *fixed, *defaults, *implied;

    /* The first sets what concerns the whole model, and the second adds one layer's sublayers. */
    void (*describe)(struct qd_builder *);
    void (*describe_layer)(struct qd_builder *);
} qd_family;

extern const qd_family *const qd_families[]; /* NULL after the last */

#define QD_EACH_FAMILY(family)                                                                     \
    for (const qd_family *const *entry_ = qd_families, *(family) = *entry_; family;                \
         (family) = *++entry_)

static inline const char *qd_family_policy(const qd_family *family) {
    return family->objective == QD_DIFFUSION ? family->policy : "greedy";
}

/* Set in a config that has been found to be of its family's `in_blocks`. */
#define QD_IN_BLOCKS_KEY "block_causal"

/* The config's key for the length of a block, or NULL if it has none. */
const char *qd_block_length_key(const json_t *config);

/* NULL if there is none. */
const qd_family *qd_family_named(const char *name);
/* Refuses a config of no known family, or one with a setting that is not implemented. */
const qd_family *qd_family_of(const json_t *config, qd_error *err);
/* A copy of the config, with the family's defaults and implied values, and in one spelling. */
json_t *qd_family_complete(const qd_family *family, const json_t *config);
