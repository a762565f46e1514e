#include "core/model/sublayers/moe.h"

#include "core/base/json.h"

enum { SHARED = QD_SHARED_SLOT, ROUTED = QD_ROUTED_SLOT, MAX_ALL_EXPERTS = 1 << 16 };
enum { SHARED_GATE };

void qd_choose_experts(const qd_sublayer_pass *p, qd_mat normed) {
    const qd_sublayer *sublayer = p->sublayer;
    if (p->run.routed_like)
        p->tape->routing = p->run.routed_like->routing;
    else
        qd_route(&p->tape->routing, p->device, p->arch->experts.router,
                 qd_block_tensor(p->block, sublayer->router),
                 sublayer->router_bias ? qd_block_gain(p->block, sublayer->router_bias) : NULL,
                 normed);
}

bool qd_routed_forward(const qd_sublayer_pass *p, qd_mat in, qd_mat onto) {
    const qd_routing *routing = &p->tape->routing;
    int32_t top_k = p->arch->experts.router.top_k;
    if (!qd_gated_forward(p, ROUTED, qd_gather(p->device, in, routing->rows, in.rows * top_k),
                          (qd_mat){0}))
        return false;
    p->ops->mix(onto, p->tape->outputs[ROUTED + 1], routing->entries, routing->weights, top_k,
                true);
    return true;
}

void qd_routed_backward(const qd_sublayer_pass *p, qd_mat d_in, qd_mat d_out, bool accumulate) {
    const qd_routing *routing = &p->tape->routing;
    qd_mat d_experts = p->tape->outputs[ROUTED + 1];
    p->ops->mix(d_experts, d_out, routing->rows,
                qd_entry_weights(p->device, routing, d_experts.rows).data, 1, false);
    p->ops->mix(d_in, qd_gated_backward(p, ROUTED, d_experts), routing->entries, NULL,
                p->arch->experts.router.top_k, accumulate);
}

/* A gate is a router with one expert. */
static bool shared_forward(const qd_sublayer_pass *p, qd_mat normed) {
    const qd_tensor_spec *gate = p->sublayer->own[SHARED_GATE];
    if (!qd_gated_forward(p, SHARED, normed, gate ? (qd_mat){0} : p->sum))
        return false;
    if (!gate)
        return true;
    qd_mat logits = qd_scratch(p->device, QD_F32, normed.rows, 1);
    qd_mat shares = p->tape->kept[SHARED_GATE] = qd_scratch(p->device, QD_F32, normed.rows, 1);
    p->ops->matmul(logits, normed, qd_block_tensor(p->block, gate), QD_TRANSPOSE_B);
    p->ops->route(qd_scratch(p->device, QD_I32, 1, normed.rows).data, shares.data, logits, NULL,
                  (qd_router){.top_k = 1, .sigmoid = true, .scale = 1, .sharpness = 1});
    p->ops->mix(p->sum, p->tape->outputs[SHARED + 1], NULL, shares.data, 1, true);
    return true;
}

static qd_mat shared_backward(const qd_sublayer_pass *p, qd_mat d_out) {
    if (!p->sublayer->own[SHARED_GATE])
        return qd_gated_backward(p, SHARED, d_out);
    qd_mat d_shared = p->tape->outputs[SHARED + 1];
    p->ops->mix(d_shared, d_out, NULL, p->tape->kept[SHARED_GATE].data, 1, false);
    return qd_gated_backward(p, SHARED, d_shared);
}

static bool forward(qd_sublayer_pass *p, qd_mat normed) {
    const qd_sublayer *sublayer = p->sublayer;
    if (sublayer->linears[SHARED] && !shared_forward(p, normed))
        return false;
    qd_choose_experts(
        p,
        sublayer->router->norm == sublayer->norm || p->run.routed_like
            ? normed
            : qd_as_type(p->device, qd_mat_cols(p->state, normed.cols, normed.cols), normed.type));
    return qd_routed_forward(p, normed, p->sum);
}

static qd_mat backward(const qd_sublayer_pass *p, qd_mat d_out, bool wanted) {
    (void)wanted;
    bool shared = p->sublayer->linears[SHARED];
    qd_mat d_normed =
        shared ? shared_backward(p, d_out) : qd_work_matrix(p, d_out.rows, d_out.cols);
    qd_routed_backward(p, d_normed, d_out, shared);
    return d_normed;
}

static const qd_sublayer_type type = {
    .name = "mixture of experts", .rotates = true, .forward = forward, .backward = backward};

void qd_read_experts(qd_builder *b, const char *count_key, const char *ffn_key) {
    qd_arch *arch = b->arch;
    const char *top_key =
        json_object_get(b->config, "top_k_experts") ? "top_k_experts" : "num_experts_per_tok";
    int32_t count = arch->experts.count = qd_read_size(b, count_key, QD_MAX_EXPERTS, QD_REQUIRED);
    if (count * arch->layers > MAX_ALL_EXPERTS)
        QD_REFUSE(b, "config.json has more than the limit of %d experts in all layers.",
                  MAX_ALL_EXPERTS);
    arch->experts.ffn = qd_read_size(b, ffn_key, QD_MAX_WIDTH, QD_REQUIRED);
    arch->experts.router = (qd_router){.top_k = qd_read_size(b, top_key, count, QD_REQUIRED),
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

const qd_tensor_spec *qd_add_router(qd_builder *b, qd_names names, int64_t rows,
                                    const qd_tensor_spec *norm) {
    return qd_add_tensor(b, (qd_tensor_spec){.kind = QD_ROUTER,
                                             .shape = {.rows = rows, .cols = b->arch->width},
                                             .parts = {{.names = names}},
                                             .norm = norm});
}

qd_sublayer *qd_add_moe(qd_builder *b, qd_moe_config config) {
    const qd_arch *arch = b->arch;
    qd_sublayer *sublayer = qd_add_sublayer(b, &type, config.residual);
    sublayer->activation = config.activation;
    sublayer->router =
        qd_add_router(b, config.router, arch->experts.count,
                      (config.router_follows ? config.router_follows : sublayer)->norm);
    if (config.router_bias)
        sublayer->router_bias =
            qd_add_vector(b, (qd_names){config.router.module, "exp_probs_b.bias"},
                          config.router_bias, arch->experts.count);
    if (config.shared_gate.module)
        sublayer->own[SHARED_GATE] = qd_add_router(b, config.shared_gate, 1, sublayer->norm);
    if (config.shared.ffn)
        qd_add_gated(b, sublayer, SHARED, config.shared, QD_SHARED_EXPERT);
    config.routed.ffn = arch->experts.ffn;
    for (int32_t slot = ROUTED; config.pool_of && slot <= ROUTED + 1; slot++)
        qd_share_linear(b, sublayer, config.pool_of->linears[slot]);
    if (!config.pool_of)
        qd_add_gated(b, sublayer, ROUTED, config.routed, QD_ROUTED_EXPERT);
    return sublayer;
}
