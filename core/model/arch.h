/* One model's architecture, as its config.json gives it. */
#pragma once

#include "core/model/family.h"
#include "kernels/backend.h"

enum { QD_MAX_LAYERS = 512, QD_MAX_EXPERTS = 1024, QD_MAX_END_TOKENS = 64 };

typedef struct {
    int32_t count, ffn;
    int32_t always_on_ffn; /* 0: none */
    int32_t first_layer;
    int32_t share; /* adjacent layers that use one pool; the first of them stores it */
    bool pre_gate; /* a router reads the normed state of the layer before its own */
    qd_router router;
} qd_experts;

/* RoPE's scaling, for a runtime that works the frequencies out itself. */
typedef struct {
    double factor;
    int32_t yarn_context; /* the original context; 0 unless it is YaRN */
    bool custom;          /* neither linear nor YaRN with its default ramp */
} qd_rope_scaling;

typedef struct {
    const qd_family *family;
    int32_t layers, width, ffn, heads, kv_heads, head_dim, vocabulary, context;
    float epsilon;
    bool causal;
    bool tied;                             /* the head is the embedding */
    int32_t mask_token;                    /* -1 where the config leaves it to the tokenizer */
    int32_t end_tokens[QD_MAX_END_TOKENS]; /* -1 after the last; the first closes documents */
    double rope_theta;
    float frequencies[QD_MAX_HEAD_DIM / 2]; /* RoPE's, scaled */
    float rope_gain;                        /* multiplies its cosines and sines */
    qd_rope_scaling rope_scaling;
    qd_experts experts;
    int32_t window; /* of the layers that slide */
    bool slides[QD_MAX_LAYERS], routes[QD_MAX_LAYERS];
} qd_arch;

bool qd_arch_parse(qd_arch *arch, const json_t *config, qd_error *err);
/* Adds the ids of a config's "eos_token_id", which may be a list. */
bool qd_arch_add_end_tokens(qd_arch *arch, const json_t *config, qd_error *err);
bool qd_arch_ends_with(const qd_arch *arch, int32_t token);
