/* Takes each dense linear's mean input out before it is rounded, and adds the mean's exact product
 * back afterwards. A symmetric grid then spends no levels on what all tokens share. */
#include "core/base/memory.h"
#include "core/quant/step.h"

enum { ENOUGH_ROWS = 8192 };

/* Returns the sum of the weights. `sums` gets each target's weighted sum of input rows. */
static double sum_inputs(qd_mat *sums, qd_targets targets, const qd_stream *stream) {
    qd_device *device = stream->device;
    const qd_block *block = targets.block;
    QD_AUTOFREE qd_tape *tapes = qd_tapes_new(block->spec);
    qd_sequences first = *stream->samples;
    while (first.count > 1 && first.starts[first.count - 1] >= ENOUGH_ROWS)
        first.count--;
    qd_stream part = *stream;
    part.samples = &first;
    double total = 0;
    for (qd_pass pass = {0}; qd_stream_next(&part, &pass);) {
        qd_block_forward(block, &pass.batch, qd_pass_copy(&pass, stream->input),
                         (qd_run){.tapes = tapes});
        QD_AUTOFREE float *weights = QD_NEW(float, pass.rows);
        if (stream->weights.data)
            device->ops->download(weights, QD_F32, qd_pass_weights(&pass, stream));
        for (int64_t i = 0; i < pass.rows; i++)
            total += weights[i] = stream->weights.data ? weights[i] : 1;
        /* Libraries have fewer kernels, or none, for an odd stride. */
        qd_mat row = qd_scratch(device, device->work, 1, qd_ceil_div(pass.rows, 16) * 16);
        row = qd_mat_cols(row, 0, pass.rows);
        device->ops->upload(row, weights, QD_F32);
        for (int32_t i = 0; i < targets.count; i++) {
            const qd_linear *linear = targets.items[i].linear;
            if (sums[i].data)
                device->ops->matmul(
                    sums[i], row,
                    qd_tape_of(tapes, block, linear, 0)->inputs[linear->spec->slot].raw,
                    QD_ACCUMULATE);
        }
    }
    return total;
}

static bool run(const qd_block_work *work) {
    qd_targets targets = work->targets;
    const qd_stream *stream = work->stream;
    qd_device *device = stream->device;
    qd_arena *arena = &targets.block->arena;
    QD_AUTOFREE qd_mat *sums = QD_NEW(qd_mat, targets.count);
    for (int32_t i = 0; i < targets.count; i++) {
        qd_shape shape = targets.items[i].linear->shape;
        if (!qd_is_routed(targets.items[i].linear->spec))
            sums[i] = qd_vector(qd_arena_floats(arena, shape.cols), shape.cols);
    }
    double total = sum_inputs(sums, targets, stream);
    for (int32_t i = 0; i < targets.count; i++) {
        qd_linear *linear = targets.items[i].linear;
        if (!sums[i].data)
            continue;
        /* The mean passes through the work type first, so that both sides take the very same one.
         */
        qd_mat mean = qd_arena_mat(arena, device->work, 1, sums[i].cols);
        device->ops->zero(mean);
        device->ops->add(mean, sums[i], (float)(1 / total));
        linear->input_offset = qd_arena_floats(arena, mean.cols);
        linear->output_offset = qd_arena_floats(arena, linear->shape.rows);
        device->ops->add(qd_vector(linear->input_offset, mean.cols), mean, -1);
        device->ops->matmul(qd_vector(linear->output_offset, linear->shape.rows), mean,
                            linear->weight, QD_TRANSPOSE_B);
    }
    return true;
}

static unsigned traits(const qd_recipe *recipe) {
    return recipe->centred ? QD_RUNS | QD_NEEDS_TEXT | QD_LEAVES_TRANSFORMS : 0;
}

const qd_step qd_centre_step = {.traits = traits, .run = run, .in_groups = true};
