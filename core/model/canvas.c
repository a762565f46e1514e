#include "core/model/canvas.h"

static const qd_tensor_spec *add_matrix(qd_builder *b, qd_shape shape, const char *first,
                                        const char *second) {
    return qd_add_tensor(b,
                         (qd_tensor_spec){.kind = QD_ROUTER,
                                          .in_trunk = true,
                                          .shape.cols = shape.cols,
                                          .parts = {{.names.module = first, .rows = shape.rows},
                                                    {.names.module = second, .rows = shape.rows}}});
}

void qd_add_conditioning(qd_builder *b) {
    qd_arch *arch = b->arch;
    int32_t ffn = qd_read_size(b, "intermediate_size", QD_MAX_WIDTH, QD_REQUIRED);
    arch->conditioning.norm = qd_add_tensor(
        b, (qd_tensor_spec){.kind = QD_NORM,
                            .in_trunk = true,
                            .shape.rows = arch->width,
                            .parts = {{.names.module = "self_conditioning.pre_norm"}}});
    arch->conditioning.gate_up =
        add_matrix(b, (qd_shape){ffn, arch->width}, "self_conditioning.gate_proj",
                   "self_conditioning.up_proj");
    arch->conditioning.down =
        add_matrix(b, (qd_shape){arch->width, ffn}, "self_conditioning.down_proj", NULL);
}

static void add_signals(qd_device *device, const qd_weights *weights, qd_mat x, qd_mat signals) {
    const qd_arch *arch = &weights->arch;
    qd_mat gain = qd_weights_load(weights, &device->scratch, arch->conditioning.norm);
    qd_mat up = qd_weights_load(weights, &device->scratch, arch->conditioning.gate_up);
    qd_mat down = qd_weights_load(weights, &device->scratch, arch->conditioning.down);
    qd_mat normed = qd_scratch(device, device->work, x.rows, x.cols);
    qd_mat gate_up = qd_scratch(device, device->work, x.rows, up.rows);
    qd_mat hidden = qd_scratch(device, device->work, x.rows, down.cols);
    device->ops->norm(normed, signals, gain.data, x.cols, arch->epsilon);
    qd_multiply(device, gate_up, normed, up, QD_TRANSPOSE_B);
    device->ops->glu(hidden, gate_up, QD_GELU_TANH);
    qd_multiply(device, x, hidden, down, QD_TRANSPOSE_B | QD_ACCUMULATE);
}

/* Every row is made both ways, and then picks one. */
void qd_condition(const qd_batch *batch, const qd_weights *weights, qd_mat x, qd_mat signals) {
    qd_device *device = batch->device;
    qd_mark mark = qd_scratch_mark(device);
    qd_mat both = qd_scratch(device, QD_F32, 2 * x.rows, x.cols);
    qd_mat canvas = qd_mat_rows(both, x.rows, x.rows);
    device->ops->copy(qd_mat_rows(both, 0, x.rows), x);
    device->ops->copy(canvas, x);
    if (signals.data)
        add_signals(device, weights, canvas, signals);
    qd_mat gain = qd_vector(qd_arena_floats(&device->scratch, x.cols), x.cols);
    qd_add_constant(device, gain, 1);
    device->ops->norm(canvas, canvas, gain.data, x.cols, weights->arch.epsilon);
    device->ops->mix(x, both, batch->canvas_picks, NULL, 1, false);
    qd_scratch_rewind(device, mark);
}

static void choose(qd_device *device, qd_mat logits, qd_refining step) {
    size_t size = (size_t)logits.rows * sizeof *step.choices;
    const qd_draw *draws =
        qd_arena_copy(&device->scratch, step.draws, (size_t)logits.rows * sizeof *draws);
    qd_choice *made = qd_scratch(device, QD_U8, 2, (int64_t)size).data;
    device->ops->choose(made, logits, draws, 0);
    device->ops->choose(made + logits.rows, logits, draws, 1);
    qd_device_read(device, step.choices, made, 2 * size);
}

void qd_refine(qd_mat signals, qd_model *model, qd_refining step) {
    const float hottest = 0.8F, coolest = 0.4F;
    qd_device *device = model->device;
    qd_mark mark = qd_scratch_mark(device);
    qd_mat logits = qd_model_logits(model, step.hidden);
    device->ops->filter(logits, hottest - (hottest - coolest) * (float)step.age / (float)step.steps,
                        1, 0);
    if (step.draws)
        choose(device, logits, step);
    qd_mat shares = qd_scratch(device, device->work, logits.rows, logits.cols);
    device->ops->softmax(shares, logits);
    qd_model_mix_embeddings(signals, model, shares);
    qd_scratch_rewind(device, mark);
}
