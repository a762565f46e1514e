/* Megrez2 (arXiv:2507.17728). After some dense layers, each run of adjacent layers uses one pool of
 * experts, which the first of them stores. With `pre_gate`, a router reads the normed state of the
 * layer before its own. */
#include "core/model/families/llama.h"

static void describe(qd_builder *b) {
    qd_add_llama_rope(b);
    qd_read_experts(b, "n_routed_experts", "moe_intermediate_size");
    qd_read_grouped_router(b);
}

static void describe_layer(qd_builder *b) {
    const qd_arch *arch = b->arch;
    bool pre_gate = qd_json_flag(b->config, "pre_gate");
    int32_t dense_layers = (int32_t)qd_read_real(b, "first_k_dense_replace", pre_gate,
                                                 QD_MAX_LAYERS, pre_gate ? QD_REQUIRED : 0);
    int32_t pool_layers = qd_read_size(b, "experts_shared_frequency", QD_MAX_LAYERS, 1);
    const qd_sublayer *before = b->layer ? &arch->sublayers[arch->sublayer_count - 1] : NULL;
    qd_attention_config attention = qd_llama_attention(b);
    attention.qkv_bias.allowed = attention.out_bias.allowed = true;
    qd_add_attention(b, attention);
    if (b->layer < dense_layers) {
        qd_add_mlp(b, qd_llama_mlp(b, "intermediate_size"))->saves_input = pre_gate;
        return;
    }
    qd_moe_config moe = qd_deepseek_moe(b, "n_shared_experts");
    moe.router_follows = pre_gate ? before : NULL;
    moe.pool_of = (b->layer - dense_layers) % pool_layers ? before : NULL;
    qd_add_moe(b, moe)->saves_input = pre_gate;
}

// clang-format off
const qd_family qd_megrez2 = {
    .name = "megrez2",
    .architectures = {"MegrezMoeForCausalLM"},
    .types = {"megrez_moe"},
    .own_code = true,
    QD_LLAMA_NAMES,
    .fixed = QD_JSON({
        "hidden_act": "silu", "scoring_func": "sigmoid", "topk_method": "noaux_tc",
        "moe_layer_freq": 1, "rope_type": "default"}),
    .describe = describe,
    .describe_layer = describe_layer,
};
// clang-format on
