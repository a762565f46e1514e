/* Grouped-query attention with RoPE: out(attention(rope(qkv(x)))). */
#pragma once

#include "core/model/builder.h"

typedef struct {
    qd_residual_config residual;
    qd_attention_spec spec;
    qd_names query, key, value, out;
    qd_names query_norm, key_norm; /* of each head; both or neither */
    qd_bias_rule qkv_bias, out_bias;
    bool lends_keys;            /* and values, which the state then carries */
    const qd_sublayer *keys_of; /* or NULL: one that lends them, in place of its own */
} qd_attention_config;

qd_sublayer *qd_add_attention(qd_builder *b, qd_attention_config config);

/* The linear that takes `count` heads back to the state, in any sublayer that has heads. */
qd_tensor_spec *qd_add_head_output(qd_builder *b, qd_sublayer *sublayer, int32_t slot,
                                   qd_names names, int64_t count, int32_t head_dim);
