#include "core/model/sublayers/moe.h"

#include "core/base/json.h"

enum { SHARED = 0, ROUTED = 2, MAX_ALL_EXPERTS = 1 << 16 }; /* the first two are slots */

static void route(const qd_sublayer_pass *p, qd_mat normed) {
    const qd_sublayer *sublayer = p->sublayer;
    if (sublayer->router->norm != sublayer->norm)
        normed =
            qd_as_type(p->device, qd_mat_cols(p->state, normed.cols, normed.cols), normed.type);
    qd_route(&p->tape->routing, p->device, p->arch->experts.router,
             qd_block_tensor(p->block, sublayer->router),
             sublayer->router_bias ? qd_block_tensor(p->block, sublayer->router_bias).data : NULL,
             normed);
}

static bool forward(qd_sublayer_pass *p, qd_mat normed) {
    if (p->sublayer->linears[SHARED] && !qd_gated_forward(p, SHARED, normed, p->sum))
        return false;
    qd_routing *routing = &p->tape->routing;
    int32_t top_k = p->arch->experts.router.top_k;
    if (p->run.routed_like)
        *routing = p->run.routed_like->routing;
    else
        route(p, normed);
    qd_mat in = qd_gather(p->device, normed, routing->rows, normed.rows * top_k);
    if (!qd_gated_forward(p, ROUTED, in, (qd_mat){0}))
        return false;
    p->ops->mix(p->sum, p->tape->outputs[ROUTED + 1], routing->entries, routing->weights, top_k,
                true);
    return true;
}

static qd_mat backward(const qd_sublayer_pass *p, qd_mat d_out, bool wanted) {
    (void)wanted;
    bool shared = p->sublayer->linears[SHARED];
    qd_mat d_normed =
        shared ? qd_gated_backward(p, SHARED, d_out) : qd_work_matrix(p, d_out.rows, d_out.cols);
    const qd_routing *routing = &p->tape->routing;
    qd_mat d_experts = p->tape->outputs[ROUTED + 1];
    p->ops->mix(d_experts, d_out, routing->rows,
                qd_entry_weights(p->device, routing, d_experts.rows).data, 1, false);
    p->ops->mix(d_normed, qd_gated_backward(p, ROUTED, d_experts), routing->entries, NULL,
                p->arch->experts.router.top_k, shared);
    return d_normed;
}

static const qd_sublayer_type type = {
    .name = "mixture of experts", .forward = forward, .backward = backward};

void qd_read_experts(qd_builder *b, const char *count_key, const char *ffn_key) {
    qd_arch *arch = b->arch;
    int32_t count = arch->experts.count = qd_read_size(b, count_key, QD_MAX_EXPERTS, QD_REQUIRED);
    if (count * arch->layers > MAX_ALL_EXPERTS)
        QD_REFUSE(b, "config.json has more than the limit of %d experts in all layers.",
                  MAX_ALL_EXPERTS);
    arch->experts.ffn = qd_read_size(b, ffn_key, QD_MAX_WIDTH, QD_REQUIRED);
    arch->experts.router =
        (qd_router){.top_k = qd_read_size(b, "num_experts_per_tok", count, QD_REQUIRED),
                    .normalize = qd_json_flag(b->config, "norm_topk_prob"),
                    .scale = 1,
                    .sharpness = 1};
}

void qd_read_grouped_router(qd_builder *b) {
    qd_router *router = &b->arch->experts.router;
    int32_t count = b->arch->experts.count;
    router->sigmoid = true;
    router->scale = (float)qd_read_real(b, "routed_scaling_factor", 1e-6, 1e6, 1);
    router->groups = qd_read_size(b, "n_group", count, 1);
    router->top_groups = qd_read_size(b, "topk_group", router->groups, router->groups);
    int32_t size = count / router->groups;
    if (router->top_groups < router->groups &&
        (count % router->groups || size < 2 || router->top_groups * size < router->top_k))
        QD_REFUSE(b, "In config.json, n_group must split the experts into equal groups of two or "
                     "more, and topk_group of those must hold num_experts_per_tok.");
}

qd_sublayer *qd_add_moe(qd_builder *b, qd_moe_config config) {
    const qd_arch *arch = b->arch;
    qd_sublayer *sublayer = qd_add_sublayer(b, &type, config.residual);
    sublayer->activation = config.activation;
    sublayer->router = qd_add_tensor(
        b,
        (qd_tensor_spec){.kind = QD_ROUTER,
                         .shape = {.rows = arch->experts.count, .cols = arch->width},
                         .parts = {{.names = config.router}},
                         .norm = (config.router_follows ? config.router_follows : sublayer)->norm});
    if (config.router_bias)
        sublayer->router_bias =
            qd_add_tensor(b, (qd_tensor_spec){.kind = QD_ROUTER_BIAS,
                                              .suffix = config.router_bias,
                                              .shape.rows = arch->experts.count,
                                              .parts = {{.names.module = config.router.module}}});
    if (config.shared.ffn)
        qd_add_gated(b, sublayer, SHARED, config.shared, QD_SHARED_EXPERT);
    config.routed.ffn = arch->experts.ffn;
    for (int32_t slot = ROUTED; config.pool_of && slot <= ROUTED + 1; slot++)
        qd_share_linear(b, sublayer, config.pool_of->linears[slot]);
    if (!config.pool_of)
        qd_add_gated(b, sublayer, ROUTED, config.routed, QD_ROUTED_EXPERT);
    return sublayer;
}
