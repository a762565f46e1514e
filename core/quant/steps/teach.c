/* Takes the teacher's states through its block, for the steps that aim at them, and notes how large
 * each input column gets on the way. It follows centring, since that moves the inputs. */
#include "core/base/memory.h"
#include "core/quant/finite.h"
#include "core/quant/step.h"

static unsigned traits(const qd_recipe *recipe) {
    (void)recipe;
    return QD_RUNS;
}

static bool run(const qd_block_work *work) {
    if (!work->stream->target.rows.data)
        return true;
    const qd_stream *stream = work->stream;
    qd_device *device = stream->device;
    qd_targets targets = work->targets;
    qd_block *block = targets.block;
    QD_AUTOFREE qd_tape *tapes = qd_tapes_new(block->spec);
    for (qd_target *target = targets.items; target < targets.items + targets.count; target++)
        target->input_absmax = qd_arena_floats(&block->arena, target->linear->shape.cols);
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        qd_mat state = qd_pass_open(&pass, stream->target);
        if (stream->teacher_input.rows.data)
            qd_pass_write(&pass, stream->teacher_input, state);
        qd_block_forward(work->teacher, &pass.batch, state, (qd_run){.tapes = tapes});
        qd_pass_write(&pass, stream->target, state);
        for (qd_target *target = targets.items; target < targets.items + targets.count; target++) {
            const qd_linear *linear = target->linear;
            for (int32_t use = 0; use < linear->spec->uses; use++) {
                qd_mat in = qd_tape_of(tapes, block, linear, use)->inputs[linear->spec->slot].raw;
                device->ops->column_absmax(target->input_absmax,
                                           qd_linear_shift(device, linear, in));
            }
        }
    }
    return qd_check_finite(stream, stream->target, block->spec, work->err);
}

const qd_step qd_teach_step = {.traits = traits, .run = run, .in_groups = true};
