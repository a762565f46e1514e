#include "core/model/sublayers/mlp.h"

bool qd_gated_forward(const qd_sublayer_pass *p, int32_t slot, qd_mat in, qd_mat onto) {
    if (!qd_project(p, slot, in, (qd_mat){0}))
        return false;
    qd_mat gate_up = p->tape->outputs[slot], hidden = qd_work_matrix(p, in.rows, gate_up.cols / 2);
    p->ops->glu(hidden, gate_up, p->sublayer->activation);
    return qd_project(p, slot + 1, hidden, onto);
}

qd_mat qd_gated_backward(const qd_sublayer_pass *p, int32_t slot, qd_mat d_out) {
    qd_mat d_hidden = qd_project_backward(p, slot + 1, d_out, true);
    qd_mat gate_up = p->tape->outputs[slot];
    p->ops->glu_backward(gate_up, d_hidden, gate_up, p->sublayer->activation);
    return qd_project_backward(p, slot, gate_up, true);
}

void qd_add_gated(qd_builder *b, qd_sublayer *sublayer, int32_t slot, qd_gated_config config,
                  qd_expert_kind expert) {
    bool routed = expert == QD_ROUTED_EXPERT;
    int32_t experts = routed ? b->arch->experts.count : 1;
    qd_add_linear(
        b, sublayer, slot,
        (qd_tensor_spec){.label = routed ? "expert_gate_up" : "gate_up",
                         .shape = {.cols = b->arch->width, .experts = experts},
                         .parts = {{.role = QD_GATE, .names = config.gate, .rows = config.ffn},
                                   {.role = QD_UP, .names = config.up, .rows = config.ffn}},
                         .norm = config.norm,
                         .expert = expert,
                         .pool = config.pool,
                         .bias = config.bias});
    qd_add_linear(b, sublayer, slot + 1,
                  (qd_tensor_spec){.label = routed ? "expert_down" : "down",
                                   .shape = {.cols = config.ffn, .experts = experts},
                                   .parts = {{.names = config.down, .rows = b->arch->width}},
                                   .reads = QD_READS_HIDDEN,
                                   .ends_sublayer = true,
                                   .split = QD_SPLIT_COLS,
                                   .expert = expert,
                                   .pool = config.pool,
                                   .bias = config.bias});
}

static bool forward(qd_sublayer_pass *p, qd_mat normed) {
    return qd_gated_forward(p, 0, normed, p->sum);
}

static qd_mat backward(const qd_sublayer_pass *p, qd_mat d_out, bool wanted) {
    (void)wanted;
    return qd_gated_backward(p, 0, d_out);
}

static const qd_sublayer_type type = {
    .name = "MLP", .rotates = true, .forward = forward, .backward = backward};

qd_sublayer *qd_add_mlp(qd_builder *b, qd_mlp_config config) {
    qd_sublayer *sublayer = qd_add_sublayer(b, &type, config.residual);
    sublayer->activation = config.activation;
    qd_add_gated(b, sublayer, 0, config.gated, QD_NO_EXPERT);
    return sublayer;
}
