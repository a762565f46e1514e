/* A gated linear unit: down(activation(gate(x)) * up(x)). */
#pragma once

#include "core/model/builder.h"
#include "core/model/sublayer.h"

typedef struct {
    int64_t ffn; /* its hidden width */
    qd_names gate, up, down;
    qd_bias_rule bias;
    const char *pool;           /* for routed experts: see qd_tensor_spec */
    const qd_tensor_spec *norm; /* that feeds it, where that is not its sublayer's */
} qd_gated_config;

typedef struct {
    qd_residual_config residual;
    qd_activation activation;
    qd_gated_config gated;
} qd_mlp_config;

qd_sublayer *qd_add_mlp(qd_builder *b, qd_mlp_config config);

/* For a sublayer with several such units. Each takes `slot` and the one after it. */
void qd_add_gated(qd_builder *b, qd_sublayer *sublayer, int32_t slot, qd_gated_config config,
                  qd_expert_kind expert);
bool qd_gated_forward(const qd_sublayer_pass *p, int32_t slot, qd_mat in, qd_mat onto);
qd_mat qd_gated_backward(const qd_sublayer_pass *p, int32_t slot, qd_mat d_out);
