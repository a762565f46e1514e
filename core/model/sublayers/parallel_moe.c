#include "core/model/sublayers/parallel_moe.h"

#include "core/base/memory.h"

/* The first two also number the outputs that those norms read, on the tape. */
enum { MLP_POST_NORM, ROUTED_POST_NORM, ROUTED_NORM, ROUTER_NORM, EXPERT_SCALES };

static qd_mat normed_by(const qd_sublayer_pass *p, int32_t norm, qd_mat in, qd_type type) {
    qd_mat out = qd_scratch(p->device, type, in.rows, in.cols);
    p->ops->norm(out, in, qd_own_vector(p, norm), in.cols, p->arch->epsilon);
    return out;
}

/* Multiplies each routing weight by its expert's own scale. */
static void scale_weights(const qd_sublayer_pass *p) {
    qd_routing *routing = &p->tape->routing;
    int32_t experts = p->arch->experts.count, count = routing->offsets[experts];
    QD_AUTOFREE int32_t *owners = QD_NEW(int32_t, count);
    for (int32_t e = 0; e < experts; e++)
        for (int32_t entry = routing->offsets[e]; entry < routing->offsets[e + 1]; entry++)
            owners[entry] = e;
    qd_mat scales = qd_reshaped(qd_block_tensor(p->block, p->sublayer->own[EXPERT_SCALES]), 1);
    scales = qd_gather(p->device, scales,
                       qd_arena_copy(&p->device->scratch, owners, (size_t)count * 4), count);
    qd_mat weights = qd_scratch(p->device, QD_F32, count, 1);
    p->ops->mix(weights, scales, routing->entries, routing->weights, 1, false);
    routing->weights = weights.data;
}

static bool forward(qd_sublayer_pass *p, qd_mat normed) {
    qd_mat x = qd_residual(p->arch, p->state), *outputs = p->tape->kept;
    for (int i = MLP_POST_NORM; i <= ROUTED_POST_NORM; i++)
        outputs[i] = qd_zeros(p, QD_F32, x.rows, x.cols);
    if (!qd_gated_forward(p, QD_SHARED_SLOT, normed, outputs[MLP_POST_NORM]))
        return false;
    qd_mat to_route = qd_zeros(p, normed.type, x.rows, x.cols);
    p->ops->add(to_route, normed_by(p, ROUTER_NORM, x, QD_F32), 1 / sqrtf((float)x.cols));
    qd_choose_experts(p, to_route);
    if (!p->run.routed_like)
        scale_weights(p);
    if (!qd_routed_forward(p, normed_by(p, ROUTED_NORM, x, normed.type), outputs[ROUTED_POST_NORM]))
        return false;
    for (int i = MLP_POST_NORM; i <= ROUTED_POST_NORM; i++)
        p->ops->add(p->sum, normed_by(p, i, outputs[i], QD_F32), 1);
    return true;
}

static qd_mat backward(const qd_sublayer_pass *p, qd_mat d_out, bool wanted) {
    qd_mat d[2], d_routed = qd_work_matrix(p, d_out.rows, d_out.cols);
    for (int i = MLP_POST_NORM; i <= ROUTED_POST_NORM; i++) {
        d[i] = qd_scratch(p->device, QD_F32, d_out.rows, d_out.cols);
        p->ops->norm_backward(d[i], d_out, p->tape->kept[i], qd_own_vector(p, i), d_out.cols,
                              p->arch->epsilon, false);
    }
    qd_routed_backward(p, d_routed, d[ROUTED_POST_NORM], false);
    if (wanted)
        p->ops->norm_backward(qd_residual(p->arch, p->state), d_routed, p->tape->start,
                              qd_own_vector(p, ROUTED_NORM), d_out.cols, p->arch->epsilon, true);
    return qd_gated_backward(p, QD_SHARED_SLOT, d[MLP_POST_NORM]);
}

static const qd_sublayer_type type = {
    .name = "mixture of experts", .forward = forward, .backward = backward};

qd_sublayer *qd_add_parallel_moe(qd_builder *b, qd_mlp_config mlp) {
    static const qd_names norms[] = {
        [MLP_POST_NORM] = {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
        [ROUTED_POST_NORM] = {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
        [ROUTED_NORM] = {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"}};
    const qd_arch *arch = b->arch;
    qd_sublayer *sublayer = qd_add_sublayer(b, &type, mlp.residual);
    const qd_tensor_spec **own = sublayer->own;
    sublayer->activation = mlp.activation;
    for (size_t i = 0; i < QD_COUNT(norms); i++)
        own[i] = qd_add_norm(b, QD_NORM, norms[i], arch->width);
    own[ROUTER_NORM] =
        qd_add_vector(b, (qd_names){"router", "ffn_gate_inp.scale"}, "scale", arch->width);
    own[EXPERT_SCALES] = qd_add_vector(b, (qd_names){"router", "ffn_down_exps.scale"},
                                       "per_expert_scale", arch->experts.count);
    sublayer->router = qd_add_router(b, (qd_names){"router.proj", "ffn_gate_inp"},
                                     arch->experts.count, own[ROUTER_NORM]);
    qd_add_gated(b, sublayer, QD_SHARED_SLOT, mlp.gated, QD_NO_EXPERT);
    qd_add_gated(b, sublayer, QD_ROUTED_SLOT,
                 (qd_gated_config){.ffn = arch->experts.ffn,
                                   .gate = {"gate_proj", "ffn_gate_exps"},
                                   .up = {"up_proj", "ffn_up_exps"},
                                   .down = {"down_proj", "ffn_down_exps"},
                                   .pool = "experts",
                                   .norm = own[ROUTED_NORM]},
                 QD_ROUTED_EXPERT);
    return sublayer;
}
