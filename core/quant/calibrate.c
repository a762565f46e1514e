#include "core/quant/calibrate.h"

#include "core/base/memory.h"
#include "core/model/model.h"
#include "core/quant/centre.h"
#include "core/quant/findings.h"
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

int qd_calibration_depths(const qd_recipe *recipe) {
    if (recipe->rounding.gptq && recipe->rounding.correction)
        return 3;
    return 1 + (recipe->transform == QD_LEARNED ||
                (recipe->block_input == QD_TEACHER_INPUT && !qd_recipe_takes_one_pass(recipe)));
}

static bool make_states(qd_calibration *c, const char *folder, qd_error *err) {
    qd_stream *stream = &c->stream;
    qd_states *all[] = {&stream->input, &stream->target, &stream->teacher_input};
    int64_t rows = qd_sequences_rows(stream->samples), width = qd_state_width(&c->teacher->arch);
    int64_t count = qd_calibration_depths(c->recipe);
    qd_budget budget = stream->device->budget;
    bool kept = qd_budget_keep_states(&budget, 4 * count * rows * width);
    stream->statistics_bytes = budget.statistics;
    for (int64_t i = 0; i < count; i++)
        if (kept)
            all[i]->rows = qd_arena_mat(&c->arena, QD_F32, rows, width);
        else if (!qd_states_map(all[i], folder, rows, width, err))
            return false;
    return true;
}

qd_calibration *qd_calibration_new(qd_device *device, const qd_weights *teacher,
                                   const qd_recipe *recipe, const qd_sequences *samples,
                                   const float *token_weights, const char *folder, qd_error *err) {
    qd_calibration *c = QD_NEW(qd_calibration, 1);
    *c = (qd_calibration){
        teacher, recipe, {device}, {&teacher->arch, {device}}, {device, samples, &c->rope}};
    qd_stream *stream = &c->stream;
    int64_t rows = qd_sequences_rows(samples);
    if (!rows)
        return c;
    if (!make_states(c, folder, err)) {
        qd_calibration_free(c);
        return NULL;
    }
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        qd_mat state = qd_pass_open(&pass, stream->input);
        qd_embed(device, teacher, state, samples->tokens + pass.first);
        qd_pass_write(&pass, stream->input, state);
        if (stream->target.rows.data)
            qd_pass_write(&pass, stream->target, state);
    }
    stream->one_pass = qd_recipe_takes_one_pass(recipe);
    if (token_weights)
        stream->weights =
            qd_mat_of(qd_arena_copy(&c->arena, token_weights, (size_t)rows * 4), QD_F32, rows, 1);
    return c;
}

void qd_calibration_free(qd_calibration *calibration) {
    if (!calibration)
        return;
    qd_states_unmap(calibration->stream.input);
    qd_states_unmap(calibration->stream.target);
    qd_states_unmap(calibration->stream.teacher_input);
    qd_arena_free(&calibration->arena);
    qd_arena_free(&calibration->rope.arena);
    free(calibration);
}

/* Takes stream.target through the teacher's block, noting how large each input column gets. */
static void run_teacher(const qd_stream *stream, const qd_block *teacher, qd_targets targets) {
    qd_device *device = stream->device;
    qd_block *block = targets.block;
    QD_AUTOFREE qd_tape *tapes = QD_NEW(qd_tape, block->layer_count);
    for (qd_target *target = targets.items; target < targets.items + targets.count; target++)
        target->input_absmax = qd_arena_floats(&block->arena, target->linear->shape.cols);
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        qd_mat state = qd_pass_open(&pass, stream->target);
        if (stream->teacher_input.rows.data)
            qd_pass_write(&pass, stream->teacher_input, state);
        qd_block_forward(teacher, &pass.batch, state, (qd_run){tapes});
        qd_pass_write(&pass, stream->target, state);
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

/* The first sample whose states are not finite, or -1. */
static int32_t first_broken(const qd_stream *stream, qd_states states) {
    const qd_sequences *samples = stream->samples;
    int32_t broken = -1;
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        qd_mat state = qd_pass_open(&pass, states);
        if (broken >= 0 || is_finite(stream->device, state))
            continue;
        broken = pass.next - pass.batch.attention.span_count;
        while (is_finite(stream->device, qd_mat_rows(state, samples->starts[broken] - pass.first,
                                                     qd_sequence_length(samples, broken))))
            broken++;
    }
    return broken;
}

static int32_t last_layer(const qd_calibration *c, int32_t index) {
    qd_layer_range range = qd_block_layers(&c->teacher->arch, index);
    return range.first + range.count - 1;
}

static bool check_finite(const qd_stream *stream, qd_states states, int32_t layer, qd_error *err) {
    int32_t i = states.rows.data ? first_broken(stream, states) : -1;
    if (i < 0)
        return true;
    return qd_fail(err, QD_INVALID,
                   "The output of layer %d is not finite on calibration sample %d. Check that the "
                   "checkpoint itself runs. The layers before it are kept.",
                   layer, i);
}

static bool quantize(const qd_calibration *c, int32_t index, const qd_block *teacher,
                     qd_targets targets, json_t *report, qd_progress progress, qd_error *err) {
    const qd_stream *stream = &c->stream;
    const qd_recipe *recipe = c->recipe;
    if (recipe->centred)
        qd_centre_inputs(targets, stream);
    if (teacher)
        run_teacher(stream, teacher, targets);
    if (!check_finite(stream, stream->target, last_layer(c, index), err))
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
    if (qd_round_gptq(targets, stream->teacher_input.rows.data ? teacher : NULL, stream,
                      recipe->rounding, report, err))
        return true;
    /* In one pass the block's output is known too, and may tell which sample overflowed. */
    check_finite(stream, stream->input, last_layer(c, index), err);
    return false;
}

qd_block *qd_calibration_quantize(qd_calibration *c, int32_t index, json_t *report,
                                  qd_progress progress, qd_error *err) {
    qd_block *block = qd_block_load(c->stream.device, c->teacher, index);
    qd_targets targets = qd_targets_of(block, &c->recipe->scheme);
    /* A copy that nothing changes, so the targets are exactly those that a resumed job computes. */
    qd_block *teacher = targets.count && c->stream.target.rows.data
                            ? qd_block_load(c->stream.device, c->teacher, index)
                            : NULL;
    bool ok = !targets.count || quantize(c, index, teacher, targets, report, progress, err);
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
    if (!stream->input.rows.data)
        return true;
    qd_states taught = stream->one_pass ? stream->input : stream->target;
    if (taught.rows.data && c->taught <= index) {
        qd_block *teacher = qd_block_load(stream->device, c->teacher, index);
        qd_stream_advance(stream, taught, teacher);
        qd_block_free(teacher);
    }
    if (c->recipe->block_input != QD_TEACHER_INPUT)
        qd_stream_advance(stream, stream->input, stored);
    else if (!stream->one_pass)
        qd_stream_copy(stream, stream->input, stream->target);
    return check_finite(stream, stream->input, last_layer(c, index), err);
}

json_t *qd_calibration_largest(const qd_calibration *c) {
    return c->stream.input.rows.data ? qd_largest_activation(&c->stream, &c->teacher->arch) : NULL;
}
