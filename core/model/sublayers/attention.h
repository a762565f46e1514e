/* Grouped-query attention with RoPE: out(attention(rope(qkv(x)))). */
#pragma once

#include "core/model/builder.h"

typedef struct {
    qd_residual_config residual;
    qd_attention_spec spec;
    qd_names query, key, value, out;
    qd_names query_norm, key_norm; /* of each head; both or neither */
    qd_bias_rule qkv_bias, out_bias;
} qd_attention_config;

qd_sublayer *qd_add_attention(qd_builder *b, qd_attention_config config);
