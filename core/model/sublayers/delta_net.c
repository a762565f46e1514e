#include "core/model/sublayers/delta_net.h"

#include "core/model/sublayer.h"
#include "core/model/sublayers/attention.h"

enum { IN, OUT };
enum { GATES, FILTER, LOG_RATES, STEP_BIASES, HEAD_NORM };
enum { UNNORMED, RULED, GATED }; /* on the tape */

static int64_t key_width(qd_delta_spec spec) {
    return (int64_t)spec.key_heads * spec.key_dim;
}

static int64_t value_width(qd_delta_spec spec) {
    return (int64_t)spec.heads * spec.value_dim;
}

static int64_t channels(qd_delta_spec spec) {
    return 2 * key_width(spec) + value_width(spec);
}

/* A sequence's memory is the convolution's, and then the rule's. */
static int64_t convolution_memory(qd_delta_spec spec) {
    return (spec.taps - 1) * channels(spec);
}

static qd_convolution convolution_of(const qd_sublayer_pass *p) {
    qd_delta_spec spec = p->arch->delta;
    return (qd_convolution){qd_batch_scan(p->batch, p->sublayer, 0, convolution_memory(spec)),
                            qd_mat_cols(p->tape->outputs[IN], 0, channels(spec)),
                            qd_block_tensor(p->block, p->sublayer->own[FILTER])};
}

/* In place: keys get a length of 1, and queries one of 1 / sqrt(key_dim). Given what that read, it
 * is the backward pass. */
static void norm_lengths(const qd_sublayer_pass *p, qd_mat qk, qd_mat unnormed) {
    int32_t dim = p->arch->delta.key_dim;
    float gains[] = {1 / (float)dim, 1 / sqrtf((float)dim)}, epsilon = 1e-6F / (float)dim;
    for (int64_t i = 0, width = qk.cols / 2; i < 2; i++) {
        qd_mat own = qd_mat_cols(qk, i * width, width);
        const float *gain = qd_even_gain(p, dim, gains[i]);
        if (unnormed.data)
            p->ops->norm_backward(own, own, qd_mat_cols(unnormed, i * width, width), gain, dim,
                                  epsilon, false);
        else
            p->ops->norm(own, own, gain, dim, epsilon);
    }
}

static qd_delta_rule rule_of(const qd_sublayer_pass *p, qd_mat qkv, qd_mat normed) {
    qd_delta_spec spec = p->arch->delta;
    int64_t keys = key_width(spec), values = value_width(spec), gates = 2 * (int64_t)spec.heads;
    qd_delta_rule rule = {.scan = qd_batch_scan(p->batch, p->sublayer, convolution_memory(spec),
                                                values * spec.key_dim),
                          .q = qd_mat_cols(qkv, 0, keys),
                          .k = qd_mat_cols(qkv, keys, keys),
                          .v = qd_mat_cols(qkv, 2 * keys, values),
                          .log_rates = qd_own_vector(p, LOG_RATES),
                          .step_biases = qd_own_vector(p, STEP_BIASES),
                          .key_dim = spec.key_dim,
                          .value_dim = spec.value_dim,
                          .tiled = p->block->arch->tiled_heads};
    rule.gates = qd_scratch(p->device, QD_F32, qkv.rows, gates);
    rule.factors = qd_scratch(p->device, QD_F32, qkv.rows, gates);
    if (p->run.for_gradients)
        rule.misses = qd_scratch(p->device, QD_F32, qkv.rows, values);
    p->ops->matmul(rule.gates, normed, qd_block_tensor(p->block, p->sublayer->own[GATES]),
                   QD_TRANSPOSE_B);
    return rule;
}

static bool forward(qd_sublayer_pass *p, qd_mat normed) {
    qd_delta_spec spec = p->arch->delta;
    qd_tape *tape = p->tape;
    if (!qd_project(p, IN, normed, (qd_mat){0}))
        return false;
    qd_mat qkv = qd_scratch(p->device, QD_F32, normed.rows, channels(spec));
    qd_mat qk = qd_mat_cols(qkv, 0, 2 * key_width(spec));
    p->ops->convolve(qkv, convolution_of(p));
    tape->kept[UNNORMED] = qd_keep_for_backward(p, qk);
    norm_lengths(p, qk, (qd_mat){0});
    tape->rule = rule_of(p, qkv, normed);
    qd_mat out = qd_scratch(p->device, QD_F32, normed.rows, value_width(spec));
    p->ops->delta_rule(out, tape->rule);
    tape->kept[RULED] = qd_keep_for_backward(p, out);
    p->ops->norm(out, out, qd_own_vector(p, HEAD_NORM), spec.value_dim, p->arch->epsilon);
    qd_mat gated = qd_apply_gate(p, &tape->kept[GATED],
                                 qd_mat_cols(tape->outputs[IN], qkv.cols, out.cols), out, QD_SILU);
    gated = qd_drop_unwanted(p, gated);
    return qd_project(p, OUT, gated, p->sum);
}

static qd_mat backward(const qd_sublayer_pass *p, qd_mat d_out, bool wanted) {
    qd_delta_spec spec = p->arch->delta;
    const qd_tape *tape = p->tape;
    int64_t rows = d_out.rows, keys = key_width(spec), values = value_width(spec);
    qd_mat d_gated = tape->kept[GATED];
    p->ops->glu_backward(d_gated, qd_project_backward(p, OUT, d_out, true), d_gated, QD_SILU);
    qd_mat d_ruled = qd_scratch(p->device, QD_F32, rows, values);
    p->ops->norm_backward(d_ruled, qd_mat_cols(d_gated, values, values), tape->kept[RULED],
                          qd_own_vector(p, HEAD_NORM), spec.value_dim, p->arch->epsilon, false);
    qd_mat d_qkv = qd_scratch(p->device, QD_F32, rows, channels(spec));
    qd_delta_gradients d = {qd_mat_cols(d_qkv, 0, keys), qd_mat_cols(d_qkv, keys, keys),
                            qd_mat_cols(d_qkv, 2 * keys, values),
                            qd_scratch(p->device, QD_F32, rows, tape->rule.gates.cols)};
    p->ops->delta_rule_backward(d, d_ruled, tape->kept[RULED], tape->rule);
    norm_lengths(p, qd_mat_cols(d_qkv, 0, 2 * keys), tape->kept[UNNORMED]);
    qd_mat d_in = qd_work_matrix(p, rows, d_qkv.cols + values);
    p->ops->convolve_backward(qd_mat_cols(d_in, 0, d_qkv.cols), d_qkv, convolution_of(p));
    p->ops->copy(qd_mat_cols(d_in, d_qkv.cols, values), qd_mat_cols(d_gated, 0, values));
    qd_mat d_normed = qd_project_backward(p, IN, d_in, wanted);
    if (wanted)
        p->ops->matmul(d_normed, qd_as_type(p->device, d.gates, p->device->work),
                       qd_block_tensor(p->block, p->sublayer->own[GATES]), QD_ACCUMULATE);
    return d_normed;
}

static const qd_sublayer_type type = {
    .name = "Gated DeltaNet", .mixes_tokens = true, .forward = forward, .backward = backward};

static qd_tensor_spec *add_for_heads(qd_builder *b, const char *name, const char *gguf) {
    qd_tensor_spec *vector =
        qd_add_vector(b, (qd_names){"linear_attn", gguf}, name, b->arch->delta.heads);
    vector->value_head = 1;
    return vector;
}

static void add_small_tensors(qd_builder *b, qd_sublayer *sublayer) {
    qd_delta_spec spec = b->arch->delta;
    sublayer->own[GATES] = qd_add_tensor(
        b, (qd_tensor_spec){
               .kind = QD_ROUTER,
               .shape.cols = b->arch->width,
               .parts = {{.names = {"linear_attn.in_proj_a", "ssm_alpha"}, .rows = spec.heads},
                         {.names = {"linear_attn.in_proj_b", "ssm_beta"}, .rows = spec.heads}},
               .norm = sublayer->norm,
               .value_head = 1});
    sublayer->own[FILTER] = qd_add_tensor(
        b, (qd_tensor_spec){.kind = QD_FILTER,
                            .shape = {.rows = channels(spec), .cols = spec.taps},
                            .parts = {{.names = {"linear_attn.conv1d", "ssm_conv1d"}}},
                            .value_head = spec.value_dim});
    qd_tensor_spec *log_rates = add_for_heads(b, "A_log", "ssm_a");
    log_rates->gguf_form = QD_NEGATED_EXP;
    sublayer->own[LOG_RATES] = log_rates;
    sublayer->own[STEP_BIASES] = add_for_heads(b, "dt_bias", "ssm_dt.bias");
    /* Its gain has no offset, whatever the model's other norms have. */
    sublayer->own[HEAD_NORM] =
        qd_add_vector(b, (qd_names){"linear_attn.norm", "ssm_norm"}, "weight", spec.value_dim);
}

qd_sublayer *qd_add_delta_net(qd_builder *b, qd_residual_config residual) {
    qd_delta_spec spec = b->arch->delta;
    qd_sublayer *sublayer = qd_add_sublayer(b, &type, residual);
    sublayer->memory_width = convolution_memory(spec) + value_width(spec) * spec.key_dim;
    add_small_tensors(b, sublayer);
    qd_add_linear(
        b, sublayer, IN,
        (qd_tensor_spec){
            .label = "qkvz",
            .shape.cols = b->arch->width,
            .parts = {{.names = {"linear_attn.in_proj_qkv", "attn_qkv"}, .rows = channels(spec)},
                      {.names = {"linear_attn.in_proj_z", "attn_gate"}, .rows = value_width(spec)}},
            .value_head = spec.value_dim});
    qd_add_head_output(b, sublayer, OUT, (qd_names){"linear_attn.out_proj", "ssm_out"}, spec.heads,
                       spec.value_dim)
        ->value_head = spec.value_dim;
    return sublayer;
}
