/* Llama's layer, which most families start from and change a few fields of. */
#pragma once

#include "core/base/json.h"
#include "core/model/sublayers/attention.h"
#include "core/model/sublayers/moe.h"

extern const qd_config_keys qd_llama_keys;
extern const qd_module_names qd_llama_modules;

#define QD_LLAMA_NAMES .keys = &qd_llama_keys, .modules = &qd_llama_modules
#define QD_LLAMA_FIXED                                                                             \
    QD_JSON({"hidden_act" : "silu", "partial_rotary_factor" : 1, "is_causal" : true})

/* Adds the one RoPE of a model whose heads turn whole. */
void qd_add_llama_rope(qd_builder *b);
/* How many of each head's values turn, by partial_rotary_factor. */
int32_t qd_read_rotary_width(qd_builder *b);

/* The current layer's, with no biases and no window. */
qd_attention_config qd_llama_attention(qd_builder *b);
/* The same with a norm of each query and key. */
qd_attention_config qd_normed_attention(qd_builder *b);
/* `ffn_key` is the config's key for its width. */
qd_mlp_config qd_llama_mlp(qd_builder *b, const char *ffn_key);
/* Routed experts under mlp.experts, which qd_read_experts has sized. */
qd_moe_config qd_llama_moe(void);
/* The same with a router's bias, and as many always-on experts as the config's `shared_key` says.
 */
qd_moe_config qd_deepseek_moe(qd_builder *b, const char *shared_key);

/* Its entry in layer_types, or NULL. */
const char *qd_layer_type(const qd_builder *b, int32_t layer);
/* The current layer's sliding window, or 0, by use_sliding_window, layer_types and
 * max_window_layers. */
int32_t qd_layer_window(qd_builder *b);
