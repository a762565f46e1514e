#include "core/quant/trainer.h"

#include "core/base/memory.h"
#include "core/quant/factors.h"
#include "kernels/math/random.h"

/* Where one target's parameters lie in an array. */
typedef struct {
    qd_transform transform;
    float *input_clips, *weight_clips, *end;
} parameters;

/* Attention's output is mixed across and within heads, but not scaled. */
static int64_t scale_size(const qd_tensor_spec *spec) {
    return spec->reads == QD_READS_HEADS ? 0 : spec->shape.cols;
}

static int64_t parameter_count(const qd_tensor_spec *spec) {
    qd_transform t = qd_factors_of(spec);
    return scale_size(spec) + (int64_t)t.a * t.a + (int64_t)t.c * t.c + 2 + 2 * spec->shape.rows;
}

static parameters parameters_at(float *start, const qd_tensor_spec *spec) {
    qd_transform t = qd_factors_of(spec);
    t.scale = scale_size(spec) ? start : NULL;
    t.left = start + scale_size(spec);
    t.right = t.left + (int64_t)t.a * t.a;
    float *clips = t.right + (int64_t)t.c * t.c;
    return (parameters){.transform = t,
                        .input_clips = clips,
                        .weight_clips = clips + 2,
                        .end = start + parameter_count(spec)};
}

/* Balances each column's largest weight against its largest input. */
static void start_scale(float *scale, const qd_trainer *trainer, const qd_target *target) {
    qd_device *device = trainer->device;
    int64_t cols = target->linear->shape.cols;
    qd_mark mark = qd_scratch_mark(device);
    float *weight_absmax = qd_arena_floats(&device->scratch, cols);
    device->ops->column_absmax(weight_absmax, target->linear->weight);
    QD_AUTOFREE float *inputs = QD_NEW(float, cols);
    qd_device_read(device, scale, weight_absmax, (size_t)cols * 4);
    qd_device_read(device, inputs, target->input_absmax, (size_t)cols * 4);
    qd_scratch_rewind(device, mark);
    float smoothing = trainer->settings.smoothing;
    for (int64_t j = 0; j < cols; j++)
        scale[j] =
            powf(fmaxf(scale[j], 1e-5F), smoothing) / powf(fmaxf(inputs[j], 1e-5F), 1 - smoothing);
}

static void start_parameters(qd_trainer *trainer, uint64_t key) {
    const qd_training *settings = &trainer->settings;
    QD_AUTOFREE float *values = QD_NEW(float, trainer->count);
    QD_AUTOFREE float *rates = QD_NEW(float, trainer->count);
    float *next = values;
    for (int32_t i = 0; i < trainer->targets.count; i++) {
        const qd_target *target = &trainer->targets.items[i];
        parameters p = parameters_at(next, target->linear->spec);
        if (p.transform.scale)
            start_scale(p.transform.scale, trainer, target);
        if (trainer->device->count) /* the values do not matter, and take long to draw */
            continue;
        qd_random_orthogonal(p.transform.left, p.transform.a, qd_key(key, 2 * (uint64_t)i));
        qd_random_orthogonal(p.transform.right, p.transform.c, qd_key(key, 2 * (uint64_t)i + 1));
        for (; next < p.end; next++) {
            rates[next - values] = next < p.input_clips ? settings->rate : settings->clip_rate;
            if (next >= p.input_clips)
                *next = settings->clip_start;
        }
    }
    size_t size = (size_t)trainer->count * 4;
    trainer->values = qd_arena_copy(&trainer->targets.block->arena, values, size);
    trainer->rates = qd_arena_copy(&trainer->arena, rates, size);
}

/* Points each linear and its quantizers at the parameters. */
static void attach(qd_trainer *trainer) {
    float *inverses = qd_arena_floats(&trainer->targets.block->arena, trainer->count);
    float *d_inverses = trainer->grads + trainer->count;
    int64_t at = 0;
    for (int32_t i = 0; i < trainer->targets.count; i++) {
        qd_target *target = &trainer->targets.items[i];
        qd_linear *linear = target->linear;
        qd_shape shape = linear->shape;
        parameters value = parameters_at(trainer->values + at, linear->spec);
        parameters grad = parameters_at(trainer->grads + at, linear->spec);
        linear->input.transform = trainer->transforms[i] = value.transform;
        linear->input.clips = linear->input.grid.bits ? value.input_clips : NULL;
        linear->grad.transform = trainer->d_transforms[i] = grad.transform;
        linear->grad.clips = grad.input_clips;
        trainer->inverses[i] = parameters_at(inverses + at, linear->spec).transform;
        trainer->d_inverses[i] = parameters_at(d_inverses + at, linear->spec).transform;
        target->quantizer.transform = trainer->inverses[i];
        target->quantizer.clips = value.weight_clips;
        trainer->originals[i] = linear->weight;
        qd_type work = trainer->device->work;
        linear->weight = qd_arena_mat(&trainer->arena, work, shape.rows, shape.cols);
        linear->grad.weight = qd_arena_mat(&trainer->arena, work, shape.rows, shape.cols);
        if (qd_multiplies_codes(linear->input.grid, target->quantizer.grid))
            qd_linear_add_band(linear, &trainer->arena, target->grids->parts[0], shape.rows);
        at += parameter_count(linear->spec);
    }
}

qd_trainer *qd_trainer_new(qd_targets targets, qd_training settings, uint64_t key) {
    qd_device *device = targets.block->arena.device;
    qd_trainer *trainer = QD_NEW(qd_trainer, 1);
    *trainer =
        (qd_trainer){.targets = targets, .settings = settings, .device = device, .arena = {device}};
    for (int32_t i = 0; i < targets.count; i++)
        trainer->count += parameter_count(targets.items[i].linear->spec);
    start_parameters(trainer, key);
    /* The second half holds the gradients of the inverses. */
    trainer->grads = qd_arena_floats(&trainer->arena, 2 * trainer->count);
    trainer->means = qd_arena_floats(&trainer->arena, trainer->count);
    trainer->squares = qd_arena_floats(&trainer->arena, trainer->count);
    trainer->originals = QD_NEW(qd_mat, targets.count);
    trainer->transforms = QD_NEW(qd_transform, 4 * targets.count);
    trainer->d_transforms = trainer->transforms + targets.count;
    trainer->inverses = trainer->d_transforms + targets.count;
    trainer->d_inverses = trainer->inverses + targets.count;
    attach(trainer);
    return trainer;
}

void qd_trainer_free(qd_trainer *trainer) {
    for (int32_t i = 0; i < trainer->targets.count; i++) {
        qd_linear *linear = trainer->targets.items[i].linear;
        linear->weight = trainer->originals[i];
        linear->bands[0] = (qd_band){0};
        linear->band_count = 0;
        memset(&linear->grad, 0, sizeof linear->grad);
    }
    qd_arena_free(&trainer->arena);
    free(trainer->originals);
    free(trainer->transforms);
    free(trainer);
}

void qd_trainer_refresh(qd_trainer *trainer) {
    const qd_ops *ops = trainer->device->ops;
    ops->invert(trainer->inverses, trainer->transforms, trainer->targets.count);
    for (int32_t i = 0; i < trainer->targets.count; i++) {
        const qd_target *target = &trainer->targets.items[i];
        qd_packed packed = target->linear->bands[0].packed;
        qd_quantized out = {target->linear->weight, .scales = packed.scales};
        qd_mark mark = qd_scratch_mark(trainer->device);
        if (packed.words.data)
            out.codes = qd_scratch(trainer->device, QD_U8, out.values.rows, out.values.cols);
        ops->quantize(out, trainer->originals[i], target->quantizer);
        if (packed.words.data)
            ops->pack(packed.words, out.codes, packed.grid.bits);
        qd_scratch_rewind(trainer->device, mark);
    }
}

void qd_trainer_gradients(qd_trainer *trainer, float *loss, const qd_batch *batch, qd_mat state,
                          qd_mat target, const float *weights) {
    const qd_ops *ops = trainer->device->ops;
    const qd_block *block = trainer->targets.block;
    qd_mark mark = qd_scratch_mark(trainer->device);
    QD_AUTOFREE qd_tape *tapes = qd_tapes_new(block->spec);
    qd_trainer_refresh(trainer);
    ops->zero(qd_vector(trainer->grads, 2 * trainer->count));
    qd_block_forward(block, batch, state, (qd_run){.tapes = tapes, .for_gradients = true});
    qd_mat x = qd_residual(block->arch, state);
    ops->loss(loss, x, x, qd_residual(block->arch, target), weights);
    qd_block_backward(block, batch, x, tapes, false);
    qd_scratch_rewind(trainer->device, mark);
    for (int32_t i = 0; i < trainer->targets.count; i++) {
        const qd_target *item = &trainer->targets.items[i];
        float *d_clips = trainer->grads + (item->quantizer.clips - trainer->values);
        ops->quantize_backward((qd_mat){0}, trainer->d_inverses[i], d_clips,
                               item->linear->grad.weight, trainer->originals[i], item->quantizer);
    }
    ops->invert_backward(trainer->d_transforms, trainer->d_inverses, trainer->inverses,
                         trainer->targets.count);
}

void qd_trainer_update(qd_trainer *trainer, int32_t step, int32_t steps) {
    qd_adamw adamw = {step + 1, (float)(1 + cos(M_PI * step / steps)) / 2,
                      trainer->settings.final_rate, trainer->settings.decay};
    trainer->device->ops->adamw(trainer->values, trainer->means, trainer->squares, trainer->grads,
                                trainer->rates, trainer->count, adamw);
}
