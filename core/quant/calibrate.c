#include "core/quant/calibrate.h"

#include "core/base/memory.h"
#include "core/model/model.h"
#include "core/quant/centre.h"
#include "core/quant/learn.h"
#include "core/quant/rotate.h"
#include "core/quant/round.h"

struct qd_calibration {
    const qd_weights *teacher;
    const qd_recipe *recipe;
    qd_arena arena;
    qd_rope rope;
    qd_stream stream;
    int32_t taught; /* blocks that the teacher's states have been through */
};

qd_calibration *qd_calibration_new(qd_device *device, const qd_weights *teacher,
                                   const qd_recipe *recipe, const qd_sequences *samples,
                                   const float *token_weights) {
    qd_calibration *c = QD_NEW(qd_calibration, 1);
    *c = (qd_calibration){
        teacher, recipe, {device}, {&teacher->arch, {device}}, {device, samples, &c->rope}};
    qd_stream *stream = &c->stream;
    int64_t rows = qd_sequences_rows(samples), width = qd_state_width(&teacher->arch);
    if (!rows)
        return c;
    stream->input = qd_arena_mat(&c->arena, QD_F32, rows, width);
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);)
        qd_embed(device, teacher, qd_pass_of(&pass, stream->input), samples->tokens + pass.first);
    bool corrected = recipe->rounding.gptq && recipe->rounding.correction;
    if (corrected)
        stream->teacher_input = qd_arena_mat(&c->arena, QD_F32, rows, width);
    stream->one_pass = qd_recipe_takes_one_pass(recipe);
    if (corrected || recipe->transform == QD_LEARNED ||
        (recipe->block_input == QD_TEACHER_INPUT && !stream->one_pass)) {
        stream->target = qd_arena_mat(&c->arena, QD_F32, rows, width);
        device->ops->copy(stream->target, stream->input);
    }
    if (token_weights)
        stream->weights =
            qd_mat_of(qd_arena_copy(&c->arena, token_weights, (size_t)rows * 4), QD_F32, rows, 1);
    return c;
}

void qd_calibration_free(qd_calibration *calibration) {
    if (!calibration)
        return;
    qd_arena_free(&calibration->arena);
    qd_arena_free(&calibration->rope.arena);
    free(calibration);
}

/* Takes stream.target through the teacher's block, noting how large each input column gets. */
static void run_teacher(const qd_stream *stream, const qd_block *teacher, qd_targets targets) {
    qd_device *device = stream->device;
    qd_block *block = targets.block;
    if (stream->teacher_input.data)
        device->ops->copy(stream->teacher_input, stream->target);
    QD_AUTOFREE qd_tape *tapes = QD_NEW(qd_tape, block->layer_count);
    for (qd_target *target = targets.items; target < targets.items + targets.count; target++)
        target->input_absmax = qd_arena_floats(&block->arena, target->linear->shape.cols);
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        qd_block_forward(teacher, &pass.batch, qd_pass_of(&pass, stream->target), (qd_run){tapes});
        for (qd_target *target = targets.items; target < targets.items + targets.count; target++)
            for (int32_t i = 0; i < block->layer_count; i++) {
                qd_site site = target->linear->shape.site;
                if (block->layers[i].linears[site] == target->linear)
                    device->ops->column_absmax(
                        target->input_absmax,
                        qd_linear_shift(device, target->linear, tapes[i].inputs[site].raw));
            }
    }
}

/* x - x is 0 unless x is infinite or NaN. */
static bool is_finite(qd_device *device, qd_mat states) {
    qd_mark mark = qd_scratch_mark(device);
    float *loss = qd_arena_floats(&device->scratch, 1), found;
    device->ops->loss(loss, (qd_mat){0}, states, states, NULL);
    qd_device_read(device, &found, loss, sizeof found);
    qd_scratch_rewind(device, mark);
    return found == 0;
}

static bool check_finite(const qd_stream *stream, qd_mat states, const qd_block *block,
                         qd_error *err) {
    if (!states.data || is_finite(stream->device, states))
        return true;
    const qd_sequences *samples = stream->samples;
    int32_t i = 0;
    while (is_finite(stream->device,
                     qd_mat_rows(states, samples->starts[i], qd_sequence_length(samples, i))))
        i++;
    return qd_fail(err, QD_INVALID,
                   "The output of layer %d is not finite on calibration sample %d. Check that the "
                   "checkpoint itself runs. The layers before it are kept.",
                   block->layers[block->layer_count - 1].index, i);
}

static bool quantize(const qd_calibration *c, const qd_block *teacher, qd_targets targets,
                     json_t *report, qd_progress progress, qd_error *err) {
    const qd_stream *stream = &c->stream;
    const qd_recipe *recipe = c->recipe;
    if (recipe->centred)
        qd_centre_inputs(targets, stream);
    if (teacher)
        run_teacher(stream, teacher, targets);
    if (!check_finite(stream, stream->target, targets.block, err))
        return false;
    qd_targets_round_inputs(targets, &recipe->scheme);
    if (recipe->transform == QD_HADAMARD && recipe->scheme.activations.bits)
        qd_targets_rotate_inputs(targets, recipe->seed);
    if (recipe->transform == QD_LEARNED)
        json_object_set_new(report, "loss", qd_learn(targets, stream, recipe, progress));
    if (!recipe->rounding.gptq) {
        for (int32_t i = 0; i < targets.count; i++)
            qd_round_nearest(&targets.block->arena, &targets.items[i],
                             recipe->rounding.clip_search);
        return true;
    }
    return qd_round_gptq(targets, stream->teacher_input.data ? teacher : NULL, stream,
                         recipe->rounding, report, err);
}

qd_block *qd_calibration_quantize(qd_calibration *c, int32_t index, json_t *report,
                                  qd_progress progress, qd_error *err) {
    qd_block *block = qd_block_load(c->stream.device, c->teacher, index);
    qd_targets targets = qd_targets_of(block, &c->recipe->scheme);
    /* A copy that nothing changes, so the targets are exactly those that a resumed job computes. */
    qd_block *teacher = targets.count && c->stream.target.data
                            ? qd_block_load(c->stream.device, c->teacher, index)
                            : NULL;
    bool ok = !targets.count || quantize(c, teacher, targets, report, progress, err);
    c->taught = teacher || (targets.count && c->stream.one_pass) ? index + 1 : c->taught;
    qd_block_free(teacher);
    free(targets.items);
    if (!ok)
        qd_block_free(block);
    return ok ? block : NULL;
}

bool qd_calibration_advance(qd_calibration *c, int32_t index, const qd_block *stored,
                            qd_error *err) {
    const qd_stream *stream = &c->stream;
    if (!stream->input.data)
        return true;
    qd_mat taught = stream->one_pass ? stream->input : stream->target;
    if (taught.data && c->taught <= index) {
        qd_block *teacher = qd_block_load(stream->device, c->teacher, index);
        qd_stream_advance(stream, taught, teacher);
        qd_block_free(teacher);
    }
    if (c->recipe->block_input != QD_TEACHER_INPUT)
        qd_stream_advance(stream, stream->input, stored);
    else if (!stream->one_pass)
        stream->device->ops->copy(stream->input, stream->target);
    return check_finite(stream, stream->input, stored, err);
}
