/* Activation-aware scaling. Each column of a weight is multiplied by a scale, and whatever makes
 * that input is divided by it: a norm's gain, or a row of the linear before. The block computes the
 * same function and a runtime sees nothing new, but rounding falls elsewhere. The scales are those
 * of SmoothQuant (arXiv:2211.10438) or of AWQ (arXiv:2306.00978). */
#include "core/base/memory.h"
#include "core/quant/stages.h"
#include "core/quant/step.h"

enum { AWQ_TRIALS = 20, FEWEST_SAMPLES = 8 };
#define LIMIT 64.0F /* on a scale and its inverse, so that fp16 still holds what it divides */

/* What makes a target's input. Both are NULL where nothing can take the scales. */
typedef struct {
    const qd_tensor_spec *norm;
    const qd_part *part; /* of `linear` */
    qd_linear *linear;
} feeder;

/* One target. The arrays are on the host, with a row of the weight's columns for each expert. */
typedef struct {
    feeder feeder;
    float *scales, *energies; /* the mean square of each input */
} scaled;

typedef struct {
    const qd_block_work *work;
    scaled *all; /* one for each target */
} scaler;

/* Routers and gates stay exact, so a norm that feeds one is left alone. */
static bool feeds_another(const qd_block_spec *block, const qd_tensor_spec *spec) {
    QD_EACH_TENSOR (other, block)
        if (other != spec && other->norm == spec->norm)
            return true;
    return spec->first_use->saves_input || qd_is_routed(spec);
}

/* A linear with a bias is left alone too, and so are values that are normed. */
static feeder feeder_of(qd_targets targets, const qd_tensor_spec *spec) {
    if (spec->reads == QD_READS_STATE || spec->reads == QD_READS_LATENT)
        return (feeder){.norm = feeds_another(targets.block->spec, spec) ? NULL : spec->norm};
    if (spec->first_use->attention.norms_values)
        return (feeder){0};
    const qd_tensor_spec *before = spec->first_use->linears[spec->slot - 1];
    qd_part_role role = spec->reads == QD_READS_HEADS ? QD_VALUE : QD_UP;
    for (qd_target *target = targets.items; target < targets.items + targets.count; target++)
        for (const qd_part *part = before->parts; part < before->parts + before->part_count; part++)
            if (target->linear->spec == before && !target->linear->bias && part->role == role)
                return (feeder){.part = part, .linear = target->linear};
    return (feeder){0};
}

/* Where in its feeder a column comes from. Several heads may read one head of values. */
static int64_t channel_of(const qd_tensor_spec *spec, feeder from, int64_t column) {
    if (!from.part || spec->reads != QD_READS_HEADS)
        return column;
    int64_t readers = spec->shape.cols / from.part->rows;
    return column / spec->head_dim / readers * spec->head_dim + column % spec->head_dim;
}

/* Gives columns that share a channel the mean of their values. */
static void share_channels(float *values, const qd_tensor_spec *spec, feeder from) {
    int64_t cols = spec->shape.cols, channels = from.part ? from.part->rows : cols;
    QD_AUTOFREE float *means = QD_NEW(float, channels);
    for (int64_t j = 0; j < cols; j++)
        means[channel_of(spec, from, j)] += values[j] * (float)channels / (float)cols;
    for (int64_t j = 0; j < cols; j++)
        values[j] = means[channel_of(spec, from, j)];
}

/* inputs^power / weights^power, about a median of 1. `weights` may be NULL. */
static void fill_scales(float *scales, const float *inputs, const float *weights, int64_t count,
                        float power) {
    for (int64_t j = 0; j < count; j++) {
        float scale = powf(inputs[j] / (weights ? weights[j] : 1), power);
        scales[j] = isfinite(scale) ? scale : 0;
    }
    float median = qd_median(scales, count);
    for (int64_t j = 0; j < count; j++)
        scales[j] =
            median > 0 && scales[j] > 0 ? qd_clamp(scales[j] / median, 1 / LIMIT, LIMIT) : 1;
}

/* On the device: the host's values, or their inverses. */
static float *upload(qd_arena *arena, const float *host, int64_t count, bool inverted) {
    QD_AUTOFREE float *values = QD_NEW(float, count);
    for (int64_t j = 0; j < count; j++)
        values[j] = inverted ? 1 / host[j] : host[j];
    return qd_arena_copy(arena, values, (size_t)count * 4);
}

/* The squared change of one expert's output, if it were scaled so and rounded to nearest. */
static double error_under(qd_device *device, qd_problem one, const qd_hessians *hessians,
                          const float *scales) {
    qd_mark mark = qd_scratch_mark(device);
    qd_mat weight = qd_problem_rows(one, one.target->linear->weight);
    qd_quantizer there = one.target->quantizer, back = {0};
    there.transform.scale = upload(&device->scratch, scales, weight.cols, false);
    back.transform.scale = upload(&device->scratch, scales, weight.cols, true);
    if (there.grid.scaling == QD_E4M3_SCALE) /* its unit is not chosen yet */
        there.grid.scaling = QD_PLAIN_SCALE;
    qd_mat rounded = qd_scratch(device, QD_F32, weight.rows, weight.cols);
    qd_mat change = qd_scratch(device, QD_F32, weight.rows, weight.cols);
    device->ops->quantize((qd_quantized){rounded}, weight, there);
    device->ops->quantize((qd_quantized){change}, rounded, back);
    device->ops->add(change, weight, -1);
    double error;
    qd_hessians_errors(&error, device, one, qd_as_type(device, change, device->work), hessians, 1);
    qd_scratch_rewind(device, mark);
    return error;
}

/* AWQ, for the single expert `one`: the power of its inputs' sizes under which it rounds best. */
static void search_scales(float *scales, qd_device *device, qd_problem one, qd_mat hessian,
                          const scaled *own) {
    int64_t cols = hessian.cols;
    QD_AUTOFREE float *energies = QD_NEW(float, cols);
    memcpy(energies, own->energies + one.first * cols, (size_t)cols * 4);
    share_channels(energies, one.target->linear->spec, own->feeder);
    float best = 0;
    double least = INFINITY, error = INFINITY;
    qd_turns turns = {0};
    for (int trial = 0; trial < AWQ_TRIALS; trial++) {
        float power = 0.5F * (float)trial / AWQ_TRIALS; /* halved, since energies are squares */
        QD_TURN (device, &turns, 0) {
            fill_scales(scales, energies, NULL, cols, power);
            error = error_under(device, one, &(qd_hessians){.hessian = hessian}, scales);
        }
        best = error < least ? power : best;
        least = fmin(least, error);
    }
    fill_scales(scales, energies, NULL, cols, best);
}

/* SmoothQuant: each column's largest input and largest weight become equal. */
static void balance_ranges(float *scales, qd_device *device, qd_problem one,
                           const float *input_absmax, feeder from) {
    const qd_linear *linear = one.target->linear;
    int64_t cols = linear->shape.cols;
    float *weight_absmax = qd_arena_floats(&device->scratch, cols);
    device->ops->column_absmax(weight_absmax, qd_problem_rows(one, linear->weight));
    QD_AUTOFREE float *weights = QD_NEW(float, cols);
    qd_device_read(device, weights, weight_absmax, (size_t)cols * 4);
    qd_device_read(device, scales, input_absmax, (size_t)cols * 4);
    share_channels(weights, linear->spec, from);
    share_channels(scales, linear->spec, from);
    fill_scales(scales, scales, weights, cols, 0.5F);
}

static bool choose_scales(void *context, qd_problem run, qd_hessians *seen,
                          const qd_hessians *held_back) {
    (void)held_back;
    const scaler *s = context;
    qd_device *device = s->work->stream->device;
    const scaled *own = &s->all[run.target - s->work->targets.items];
    int64_t cols = run.target->linear->shape.cols;
    qd_mark mark = qd_scratch_mark(device);
    QD_AUTOFREE qd_hessians *pooled = qd_hessians_pool(device, seen, run, QD_BY_ROUTING);
    QD_AUTOFREE float *energies = qd_read_diagonals(device, run, pooled->hessian);
    memcpy(own->energies + run.first * cols, energies, (size_t)(run.count * cols) * 4);
    for (int32_t e = 0; e < run.count && (own->feeder.norm || own->feeder.part); e++) {
        qd_problem one = {.target = run.target, .first = run.first + e, .count = 1, .uses = 1};
        float *scales = own->scales + one.first * cols;
        if (s->work->recipe->scaling == QD_SMOOTHQUANT_SCALING)
            balance_ranges(scales, device, one, pooled->absmax, own->feeder);
        else
            search_scales(scales, device, one, qd_problem_part(run, pooled->hessian, e), own);
    }
    qd_scratch_rewind(device, mark);
    return true;
}

/* The new gain is one that any checkpoint's type holds, and the scale is then just what undoes it.
 */
static void divide_gain(qd_block *block, const qd_tensor_spec *norm, float *scales) {
    qd_device *device = block->arena.device;
    qd_mat gain = qd_block_edit(block, norm);
    QD_AUTOFREE float *values = QD_NEW(float, gain.cols);
    device->ops->download(values, QD_F32, gain);
    for (int64_t j = 0; j < gain.cols; j++) {
        float stored = qd_bf16_widen(qd_bf16_narrow(values[j] / scales[j] - norm->offset));
        float divided = qd_f16_widen(qd_f16_narrow(stored)) + norm->offset;
        bool usable = fabsf(values[j] / divided / scales[j] - 1) < 0.5F;
        scales[j] = usable ? values[j] / divided : 1;
        values[j] = usable ? divided : values[j];
    }
    device->ops->upload(gain, values, QD_F32);
}

static void divide_rows(qd_device *device, const qd_tensor_spec *spec, feeder from, int32_t expert,
                        const float *scales) {
    QD_AUTOFREE float *channels = QD_NEW(float, from.part->rows);
    for (int64_t j = 0; j < spec->shape.cols; j++)
        channels[channel_of(spec, from, j)] = scales[j];
    qd_mat rows = qd_mat_rows(qd_expert_rows(from.linear->weight, from.linear->shape, expert, 1),
                              from.part->first, from.part->rows);
    device->ops->mix(rows, qd_duplicate(device, rows, rows.type), NULL,
                     upload(&device->scratch, channels, rows.rows, true), 1, false);
}

static void apply_scales(qd_block *block, qd_target *target, scaled *own) {
    qd_device *device = block->arena.device;
    qd_linear *linear = target->linear;
    int64_t cols = linear->shape.cols;
    if (own->feeder.norm)
        divide_gain(block, own->feeder.norm, own->scales);
    for (int32_t e = 0; e < linear->shape.experts; e++) {
        qd_mark mark = qd_scratch_mark(device);
        const float *scales = own->scales + e * cols;
        qd_mat weight = qd_expert_rows(linear->weight, linear->shape, e, 1);
        qd_transform across = {.scale = upload(&device->scratch, scales, cols, false)};
        device->ops->quantize((qd_quantized){weight}, qd_duplicate(device, weight, weight.type),
                              (qd_quantizer){across});
        if (own->feeder.part)
            divide_rows(device, linear->spec, own->feeder, e, scales);
        qd_scratch_rewind(device, mark);
    }
    target->input_scales = upload(&block->arena, own->scales, linear->shape.experts * cols, true);
}

static void note_importance(qd_arena *arena, qd_target *target, scaled *own) {
    qd_shape shape = target->linear->shape;
    int64_t count = shape.experts * shape.cols;
    for (int64_t i = 0; i < count; i++) /* never 0, or an idle expert's ranges would all tie */
        own->energies[i] = own->energies[i] / (own->scales[i] * own->scales[i]) + 1e-20F;
    target->importance =
        qd_mat_of(upload(arena, own->energies, count, false), QD_F32, shape.experts, shape.cols);
}

static bool run(const qd_block_work *work) {
    qd_targets targets = work->targets;
    QD_AUTOFREE scaled *all = QD_NEW(scaled, targets.count);
    for (int32_t i = 0; i < targets.count; i++) {
        const qd_tensor_spec *spec = targets.items[i].linear->spec;
        int64_t count = spec->shape.experts * spec->shape.cols;
        all[i] = (scaled){feeder_of(targets, spec), QD_NEW(float, count), QD_NEW(float, count)};
        for (int64_t j = 0; j < count; j++)
            all[i].scales[j] = 1;
    }
    /* Scales need far fewer tokens than a Hessian does. */
    qd_sequences some = *work->stream->samples;
    if (work->recipe->rounding.gptq)
        some.count = QD_MAX(some.count / 8, QD_MIN(some.count, FEWEST_SAMPLES));
    qd_stream stream = *work->stream;
    stream.samples = &some;
    qd_stages stages = {.gathering = {.stream = &stream, .block = targets.block},
                        .use = choose_scales,
                        .context = &(scaler){work, all}};
    qd_stages_run(&stages, targets.items, targets.count);
    for (int32_t i = 0; i < targets.count; i++) {
        if (all[i].feeder.norm || all[i].feeder.part)
            apply_scales(targets.block, &targets.items[i], &all[i]);
        note_importance(&targets.block->arena, &targets.items[i], &all[i]);
        free(all[i].scales);
        free(all[i].energies);
    }
    return true;
}

static unsigned traits(const qd_recipe *recipe) {
    return recipe->scaling ? QD_RUNS | QD_NEEDS_TEXT | QD_CHANGES_STATES : 0;
}

static bool check(const qd_recipe *recipe, const qd_arch *arch, qd_error *err) {
    (void)arch;
    return recipe->transform == QD_NO_TRANSFORM ||
           qd_fail(err, QD_INVALID,
                   "A transform already spreads out large inputs, so it does not go with scaling. "
                   "Set scaling or transform to none.");
}

const qd_step qd_scale_step = {.traits = traits, .check = check, .run = run};
