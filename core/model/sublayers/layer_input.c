#include "core/model/sublayers/layer_input.h"

#include "core/model/sublayer.h"

enum { GATE, OUT };

static int64_t size_of(const qd_arch *arch) {
    return arch->layer_inputs.norm->shape.rows;
}

static bool forward(qd_sublayer_pass *p, qd_mat x) {
    if (!qd_project(p, GATE, x, (qd_mat){0}))
        return false;
    qd_mat own = qd_mat_cols(p->state, p->sublayer->carried, size_of(p->arch));
    return qd_project(
        p, OUT, qd_apply_gate(p, p->tape->kept, p->tape->outputs[GATE], own, QD_GELU_TANH), p->sum);
}

static qd_mat backward(const qd_sublayer_pass *p, qd_mat d_out, bool wanted) {
    qd_mat d = p->tape->kept[0];
    int64_t size = size_of(p->arch);
    p->ops->glu_backward(d, qd_project_backward(p, OUT, d_out, true), d, QD_GELU_TANH);
    if (p->state.cols > p->sublayer->carried)
        p->ops->copy(qd_mat_cols(p->state, p->sublayer->carried, size), qd_mat_cols(d, size, size));
    return qd_project_backward(p, GATE, qd_mat_cols(d, 0, size), wanted);
}

static const qd_sublayer_type type = {
    .name = "per-layer embedding", .forward = forward, .backward = backward};

void qd_add_layer_inputs(qd_builder *b, int32_t size) {
    qd_arch *arch = b->arch;
    int64_t all = (int64_t)arch->layers * size;
    arch->layer_inputs.carried = qd_add_carried(b, all);
    arch->layer_inputs.table = qd_add_tensor(
        b,
        (qd_tensor_spec){.kind = QD_EMBEDDING,
                         .in_trunk = true,
                         .shape = {.rows = arch->vocabulary, .cols = all},
                         .parts = {{.names = {"embed_tokens_per_layer", "per_layer_token_embd"}}}});
    arch->layer_inputs.projection = qd_add_tensor(
        b, (qd_tensor_spec){
               .kind = QD_ROUTER,
               .in_trunk = true,
               .shape = {.rows = all, .cols = arch->width},
               .parts = {{.names = {"per_layer_model_projection", "per_layer_model_proj"}}}});
    arch->layer_inputs.norm = qd_add_tensor(
        b, (qd_tensor_spec){
               .kind = QD_INNER_NORM,
               .in_trunk = true,
               .shape.rows = size,
               .parts = {{.names = {"per_layer_projection_norm", "per_layer_proj_norm"}}}});
}

qd_sublayer *qd_add_layer_input(qd_builder *b) {
    const qd_arch *arch = b->arch;
    int64_t size = size_of(arch);
    qd_sublayer *sublayer = qd_add_sublayer(
        b, &type, (qd_residual_config){.post_norm = {"post_per_layer_input_norm", "post_norm"}});
    sublayer->carried = arch->layer_inputs.carried + b->layer * (int32_t)size;
    qd_add_linear(b, sublayer, GATE,
                  (qd_tensor_spec){
                      .label = "input_gate",
                      .shape = {.rows = size, .cols = arch->width},
                      .parts = {{.role = QD_GATE, .names = {"per_layer_input_gate", "inp_gate"}}}});
    qd_add_linear(b, sublayer, OUT,
                  (qd_tensor_spec){.label = "input_out",
                                   .shape = {.rows = arch->width, .cols = size},
                                   .parts = {{.names = {"per_layer_projection", "proj"}}},
                                   .reads = QD_READS_HIDDEN,
                                   .ends_sublayer = true});
    return sublayer;
}
