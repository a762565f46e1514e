/* The driver of every method.
 *
 * A model is quantized one block at a time, so that memory does not grow with its depth. The states
 * of all calibration tokens wait between two blocks. Each block is loaded, taken through the
 * recipe's steps, and handed back packed; then the states move on through it. Up to three sets of
 * states are kept: the block's input, and the teacher's output and input where a step aims at them.
 * This is the layer-wise scheme of GPTQ (Frantar et al., arXiv:2210.17323). */
#include "core/quant/calibrate.h"

#include "core/base/memory.h"
#include "core/quant/finite.h"
#include "core/quant/report.h"
#include "core/quant/step.h"

struct qd_calibration {
    const qd_weights *teacher;
    const qd_recipe *recipe;
    qd_arena arena;
    qd_rope rope;
    qd_stream stream;
    int32_t taught; /* blocks that the teacher's states have been through */
    int64_t file_bytes;
};

static bool make_states(qd_calibration *c, const char *folder, qd_error *err) {
    qd_stream *stream = &c->stream;
    unsigned traits = qd_recipe_traits(c->recipe);
    qd_states *all[3] = {&stream->input};
    int64_t count = 1;
    if (traits & QD_NEEDS_TEACHER_INPUT)
        all[count++] = &stream->teacher_input;
    if (traits & QD_NEEDS_TEACHER_OUTPUT ||
        (count == 1 && c->recipe->block_input == QD_TEACHER_INPUT &&
         !qd_recipe_takes_one_pass(c->recipe)))
        all[count++] = &stream->target;
    int64_t rows = qd_sequences_rows(stream->samples), width = c->teacher->arch.state_width;
    qd_budget budget = stream->device->budget;
    bool kept = qd_budget_keep_states(&budget, 4 * count * rows * width);
    c->file_bytes = kept ? 0 : 4 * count * rows * width;
    stream->statistics_bytes = budget.statistics;
    for (int64_t i = 0; i < count; i++)
        if (!qd_states_new(all[i], &c->arena, kept, folder, rows, width, err))
            return false;
    return true;
}

/* Those that carry the teacher's own states from block to block. They may be absent. */
static qd_states teacher_states(const qd_calibration *c) {
    const qd_stream *stream = &c->stream;
    return qd_recipe_takes_one_pass(c->recipe) ? stream->input
           : stream->target.rows.data          ? stream->target
                                               : stream->teacher_input;
}

qd_calibration *qd_calibration_new(qd_device *device, const qd_weights *teacher,
                                   const qd_recipe *recipe, const qd_sequences *samples,
                                   const float *token_weights, const char *folder, qd_error *err) {
    qd_calibration *c = QD_NEW(qd_calibration, 1);
    *c = (qd_calibration){.teacher = teacher,
                          .recipe = recipe,
                          .arena = {device},
                          .rope = {.arch = &teacher->arch, .arena = {device}},
                          .stream = {.device = device, .samples = samples, .rope = &c->rope}};
    qd_stream *stream = &c->stream;
    int64_t rows = qd_sequences_rows(samples);
    if (!rows)
        return c;
    if (!make_states(c, folder, err)) {
        qd_calibration_free(c);
        return NULL;
    }
    for (qd_pass pass = {0}; qd_stream_next(stream, &pass);) {
        qd_mat state = qd_pass_embed(&pass, stream, teacher, stream->input);
        if (stream->target.rows.data || stream->teacher_input.rows.data)
            qd_pass_write(&pass, teacher_states(c), state);
    }
    if (token_weights)
        stream->weights =
            qd_mat_of(qd_arena_copy(&c->arena, token_weights, (size_t)rows * 4), QD_F32, rows, 1);
    return c;
}

void qd_calibration_free(qd_calibration *calibration) {
    if (!calibration)
        return;
    const qd_stream *stream = &calibration->stream;
    qd_states_unmap(stream->device, stream->input);
    qd_states_unmap(stream->device, stream->target);
    qd_states_unmap(stream->device, stream->teacher_input);
    qd_arena_free(&calibration->arena);
    qd_arena_free(&calibration->rope.arena);
    free(calibration);
}

static bool run_steps(const qd_block_work *work) {
    qd_device *device = work->stream->device;
    const char *usual = device->advice;
    QD_EACH_STEP (step, work->recipe) {
        if (!step->run)
            continue;
        device->advice = step->advice ? step->advice(work) : usual;
        if (!step->in_groups)
            qd_block_hold(work->targets.block);
        bool ok = step->run(work);
        device->advice = usual;
        if (!ok) {
            /* In one pass the block's output is known too, and may tell which sample overflowed. */
            qd_check_finite(work->stream, work->stream->input, work->targets.block->spec,
                            work->err);
            return false;
        }
    }
    return true;
}

/* Also after a step has failed, since the teacher's output may tell which sample overflowed. */
static bool finish_teaching(qd_stream *stream, const qd_block *teacher, qd_error *err) {
    if (!teacher || stream->target.rows.data) /* the step `teach` has done it */
        return true;
    qd_stream_advance(stream, stream->teacher_input, teacher, &stream->teacher_passed,
                      teacher->spec->sublayer_count);
    return qd_check_finite(stream, stream->teacher_input, teacher->spec, err);
}

qd_block *qd_calibration_quantize(qd_calibration *c, int32_t index, json_t *report,
                                  qd_progress progress, qd_error *err) {
    qd_block *block = qd_block_load(c->stream.device, c->teacher, index);
    qd_targets targets = qd_targets_of(block, c->recipe->assignment);
    /* A copy that nothing changes, so the targets are exactly those that a resumed job computes. */
    bool one_pass = qd_recipe_takes_one_pass(c->recipe);
    qd_block *teacher = targets.count && !one_pass && teacher_states(c).rows.data
                            ? qd_block_load(c->stream.device, c->teacher, index)
                            : NULL;
    qd_block_work work = {.recipe = c->recipe,
                          .stream = &c->stream,
                          .targets = targets,
                          .teacher = teacher,
                          .report = report,
                          .progress = progress,
                          .err = err};
    bool ok = !targets.count || run_steps(&work);
    ok &= finish_teaching(&c->stream, teacher, err);
    c->taught = teacher || (targets.count && one_pass) ? index + 1 : c->taught;
    qd_block_free(teacher);
    free(targets.items);
    if (!ok)
        qd_block_free(block);
    return ok ? block : NULL;
}

bool qd_calibration_advance(qd_calibration *c, int32_t index, const qd_block *stored,
                            qd_error *err) {
    qd_stream *stream = &c->stream;
    if (!stream->input.rows.data)
        return true;
    const qd_block_spec *spec = &c->teacher->arch.blocks[index];
    qd_states taught = teacher_states(c);
    if (taught.rows.data && c->taught <= index) {
        qd_block *teacher = qd_block_load(stream->device, c->teacher, index);
        qd_stream_advance(stream, taught, teacher, &(int32_t){0}, spec->sublayer_count);
        qd_block_free(teacher);
    }
    if (c->recipe->block_input != QD_TEACHER_INPUT)
        qd_stream_advance(stream, stream->input, stored, &stream->passed, spec->sublayer_count);
    else if (!qd_recipe_takes_one_pass(c->recipe))
        qd_stream_copy(stream, stream->input, taught);
    stream->passed = stream->teacher_passed = 0;
    return qd_check_finite(stream, stream->input, spec, err);
}

json_t *qd_calibration_largest(const qd_calibration *c) {
    return c->stream.input.rows.data ? qd_largest_activation(&c->stream, &c->teacher->arch) : NULL;
}

qd_head_hessian qd_calibration_head(const qd_calibration *c) {
    return qd_head_hessian_of(&c->stream, c->teacher, c->recipe);
}

int64_t qd_calibration_file_bytes(const qd_calibration *c) {
    return c->file_bytes;
}
