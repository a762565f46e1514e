/* A mixture of experts: the weighted sum of those that a router chooses for each token, and a
 * shared expert that every token takes. */
#pragma once

#include "core/model/sublayers/mlp.h"

/* Sizes the model's experts, with a softmax router. A family changes arch->experts.router after. */
void qd_read_experts(qd_builder *b, const char *count_key, const char *ffn_key);

/* Makes that DeepSeek-V3's router, which chooses by sigmoids among the best groups of experts. */
void qd_read_grouped_router(qd_builder *b);

typedef struct {
    qd_residual_config residual;
    qd_activation activation;
    qd_names router;
    const char *router_bias; /* a tensor of the router, or NULL */
    qd_gated_config routed;  /* its `ffn` is the model's experts' */
    qd_gated_config shared;  /* none where its `ffn` is 0 */
    qd_names shared_gate;    /* if it has a name, the shared expert is weighed by its sigmoid */
    /* Earlier sublayers, or NULL: one whose saved input the router reads in place of its own, and
     * one whose routed experts are used again. */
    const qd_sublayer *router_follows, *pool_of;
} qd_moe_config;

qd_sublayer *qd_add_moe(qd_builder *b, qd_moe_config config);

/* For another sublayer that has experts. A shared one's linears come first. */
enum { QD_SHARED_SLOT = 0, QD_ROUTED_SLOT = 2 };

const qd_tensor_spec *qd_add_router(qd_builder *b, qd_names names, int64_t rows,
                                    const qd_tensor_spec *norm);
/* Writes the tape's routing. */
void qd_choose_experts(const qd_sublayer_pass *p, qd_mat normed);
bool qd_routed_forward(const qd_sublayer_pass *p, qd_mat in, qd_mat onto);
void qd_routed_backward(const qd_sublayer_pass *p, qd_mat d_in, qd_mat d_out, bool accumulate);
