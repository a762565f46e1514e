/* FlatQuant (Sun et al., arXiv:2410.09426): learns, for each input of a block, a Kronecker
 * transform that flattens it and its weights before they are rounded, and how far to clip both. The
 * loss is the distance to the teacher's output. FAIR-Calib is this with each token weighted by
 * prior.h, so that the positions which a diffusion model commits early count for more.
 *
 * Adds "loss" to the block's report: {"start", "end", "curve"}. Training that ends worse than it
 * began is undone. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/quant/factors.h"
#include "core/quant/hessian.h"
#include "core/quant/meter.h"
#include "core/quant/step.h"
#include "core/quant/trainer.h"
#include "kernels/math/random.h"

static double sum_of(qd_device *device, const float *losses, int32_t count) {
    QD_AUTOFREE float *host = QD_NEW(float, count);
    qd_device_read(device, host, losses, (size_t)count * 4);
    double sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += host[i];
    return sum;
}

/* `losses` has room for one per sample. */
static double whole_loss(qd_trainer *trainer, const qd_stream *stream, float *losses) {
    int32_t passes = 0;
    qd_trainer_refresh(trainer);
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        qd_mat state = qd_pass_copy(&pass, stream->input);
        qd_block_forward(trainer->targets.block, &pass.batch, state, (qd_run){0});
        stream->device->ops->loss(&losses[passes++], (qd_mat){0},
                                  qd_residual(pass.batch.arch, state),
                                  qd_residual(pass.batch.arch, qd_pass_open(&pass, stream->target)),
                                  qd_pass_weights(&pass, stream).data);
    }
    return sum_of(stream->device, losses, passes);
}

/* `chosen` holds row numbers, which run on within each sequence. */
static qd_mat gather(qd_device *device, qd_states states, const qd_sequences *chosen) {
    qd_mat all = qd_scratch(device, QD_F32, qd_sequences_rows(chosen), states.rows.cols);
    for (int32_t i = 0; i < chosen->count; i++)
        qd_states_read(device, qd_mat_rows(all, chosen->starts[i], qd_sequence_length(chosen, i)),
                       states, chosen->tokens[chosen->starts[i]]);
    return all;
}

static void batch_gradients(qd_trainer *trainer, float *loss, const qd_stream *stream,
                            const int32_t *samples, int32_t count) {
    qd_device *device = stream->device;
    qd_sequences chosen = {0}; /* holding row numbers in place of tokens */
    for (int32_t i = 0; i < count; i++) {
        int32_t length = qd_sequence_length(stream->samples, samples[i]);
        int32_t *rows = qd_sequences_add(&chosen, length);
        for (int32_t j = 0; j < length; j++)
            rows[j] = stream->samples->starts[samples[i]] + j;
    }
    qd_mark mark = qd_scratch_mark(device);
    int64_t total = qd_sequences_rows(&chosen);
    const int32_t *rows = qd_arena_copy(&device->scratch, chosen.tokens, (size_t)total * 4);
    qd_batch batch = qd_batch_of(stream->rope, &chosen);
    qd_mat state = gather(device, stream->input, &chosen);
    qd_mat target = gather(device, stream->target, &chosen);
    qd_mat weights = qd_gather(device, stream->weights, rows, total);
    qd_trainer_gradients(trainer, loss, &batch, state, target, weights.data);
    qd_scratch_rewind(device, mark);
    qd_sequences_free(&chosen);
}

static int longest_first(const void *left, const void *right, void *samples) {
    return qd_sequence_length(samples, *(const int32_t *)right) -
           qd_sequence_length(samples, *(const int32_t *)left);
}

static double run_epoch(qd_trainer *trainer, const qd_stream *stream, float *losses, int32_t epoch,
                        uint64_t key) {
    int32_t count = stream->samples->count, batch = trainer->settings.batch;
    int32_t steps = (int32_t)qd_ceil_div(count, batch);
    QD_AUTOFREE int32_t *order = QD_NEW(int32_t, count);
    qd_permute(order, count, qd_key(key, (uint64_t)epoch));
    if (stream->device->count) /* some epoch of some block may draw the largest batch */
        qsort_r(order, (size_t)count, sizeof *order, longest_first, (void *)stream->samples);
    qd_turns turns = {0};
    for (int32_t step = 0, first = 0; step < steps; step++, first += batch) {
        int32_t size = QD_MIN(batch, count - first);
        QD_TURN (
            stream->device, &turns,
            qd_key((uint64_t)size, (uint64_t)qd_sequence_length(stream->samples, order[first])))
            batch_gradients(trainer, &losses[step], stream, order + first, size);
        qd_trainer_update(trainer, epoch * steps + step, trainer->settings.epochs * steps);
    }
    return sum_of(stream->device, losses, steps);
}

static json_t *learn(qd_targets targets, const qd_stream *stream, const qd_recipe *recipe,
                     qd_progress progress) {
    const qd_ops *ops = stream->device->ops;
    uint64_t layer = (uint64_t)targets.block->spec->first_layer;
    qd_trainer *trainer = qd_trainer_new(targets, recipe->training,
                                         qd_key(qd_key(recipe->seed, QD_SEED_TRANSFORMS), layer));
    qd_mat values = qd_vector(trainer->values, trainer->count);
    qd_mat first_values = qd_arena_mat(&trainer->arena, QD_F32, 1, trainer->count);
    ops->copy(first_values, values);
    float *losses = qd_arena_floats(&trainer->arena, stream->samples->count);
    double size = (double)qd_sequences_rows(stream->samples) * (double)targets.block->arch->width;
    if (stream->weights.data)
        size = sum_of(stream->device, stream->weights.data, (int32_t)stream->weights.rows) *
               (double)targets.block->arch->width;

    double start = whole_loss(trainer, stream, losses);
    json_t *curve = json_array();
    qd_turns turns = {0};
    for (int32_t epoch = 0; epoch < recipe->training.epochs; epoch++)
        QD_TURN (stream->device, &turns, 0) {
            qd_progress_report(progress, epoch, recipe->training.epochs);
            double loss = run_epoch(trainer, stream, losses, epoch,
                                    qd_key(qd_key(recipe->seed, QD_SEED_ORDER), layer));
            json_array_append_new(curve, qd_json_number(loss / size));
        }
    double end = whole_loss(trainer, stream, losses);
    if (!(end <= start)) {
        ops->copy(values, first_values);
        qd_trainer_refresh(trainer);
        end = start;
    }
    qd_trainer_free(trainer);
    return json_pack("{s:o, s:o, s:o}", "start", qd_json_number(start / size), "end",
                     qd_json_number(end / size), "curve", curve);
}

/* A few tokens, such as a sample's first, have states a thousand times the usual size, and their
 * errors would be most of the loss. Each weight is divided by how far its token's squared state,
 * before or after the block, exceeds the median. */
static qd_mat relative_weights(qd_arena *arena, const qd_stream *stream) {
    qd_device *device = stream->device;
    int64_t rows = qd_sequences_rows(stream->samples);
    QD_AUTOFREE float *sizes = QD_NEW(float, rows);
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        QD_AUTOFREE float *before = qd_row_squares(
            device, qd_residual(pass.batch.arch, qd_pass_open(&pass, stream->input)));
        QD_AUTOFREE float *after = qd_row_squares(
            device, qd_residual(pass.batch.arch, qd_pass_open(&pass, stream->target)));
        for (int64_t i = 0; i < pass.rows; i++)
            sizes[pass.first + i] = fmaxf(before[i], after[i]);
    }
    float median = qd_median(sizes, rows);
    QD_AUTOFREE float *weights = QD_NEW(float, rows);
    if (stream->weights.data)
        qd_device_read(device, weights, stream->weights.data, (size_t)rows * 4);
    for (int64_t i = 0; i < rows; i++)
        weights[i] =
            (stream->weights.data ? weights[i] : 1) * (sizes[i] > median ? median / sizes[i] : 1);
    return qd_mat_of(qd_arena_copy(arena, weights, (size_t)rows * 4), QD_F32, rows, 1);
}

static bool run(const qd_block_work *work) {
    qd_stream stream = *work->stream;
    qd_arena arena = {stream.device};
    if (work->recipe->training.relative)
        stream.weights = relative_weights(&arena, work->stream);
    json_object_set_new(work->report, "loss",
                        learn(work->targets, &stream, work->recipe, work->progress));
    qd_arena_free(&arena);
    return true;
}

static bool check(const qd_recipe *recipe, const qd_arch *arch, qd_error *err) {
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, recipe->assignment);)
        if (a.spec->kind == QD_LINEAR &&
            (!a.type->trainable ||
             !qd_has_one_grid(qd_grids_of(recipe->assignment, a.spec), a.spec)))
            return qd_fail(err, QD_INVALID,
                           "Learned transforms need one integer grid for all of %s. Choose gptq.",
                           qd_first_module(a.spec).text);
    return qd_check_factors(arch, err);
}

static unsigned traits(const qd_recipe *recipe) {
    return recipe->transform == QD_LEARNED ? QD_RUNS | QD_NEEDS_TEXT | QD_NEEDS_TEACHER_OUTPUT |
                                                 QD_CHANGES_STATES | QD_LEAVES_TRANSFORMS
                                           : 0;
}

static const char *advice(const qd_block_work *work) {
    bool batched = work->recipe->training.batch > 1 && work->stream->samples->count > 1;
    return batched ? "lower calibration.batch" : "lower calibration.length";
}

const qd_step qd_learn_step = {.traits = traits, .check = check, .run = run, .advice = advice};
