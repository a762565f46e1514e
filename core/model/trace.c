#include "core/model/trace.h"

#include "core/base/file.h"
#include "core/base/memory.h"

static size_t hidden_count(const qd_trace *trace) {
    return qd_trace_slots(trace) * (size_t)trace->arch->width;
}

qd_trace qd_trace_new(const qd_arch *arch, const qd_sequences *prompts, qd_decoding settings,
                      bool keep_hidden) {
    qd_trace trace = {arch, prompts, settings};
    trace.commits = QD_NEW(qd_commit, qd_trace_slots(&trace));
    trace.hidden = keep_hidden ? QD_NEW(float, hidden_count(&trace)) : NULL;
    return trace;
}

void qd_trace_free(qd_trace *trace) {
    free(trace->commits);
    free(trace->hidden);
    *trace = (qd_trace){0};
}

static void record_step(void *context, const qd_denoiser *denoiser) {
    const qd_trace *trace = context;
    int64_t first = (int64_t)denoiser->first * trace->settings.window, width = trace->arch->width;
    QD_AUTOFREE int32_t *fresh = QD_NEW(int32_t, qd_denoiser_slots(denoiser));
    int32_t count = 0;
    for (int32_t slot = 0; slot < qd_denoiser_slots(denoiser); slot++) {
        qd_choice choice = denoiser->choices[slot];
        if (denoiser->commit_steps[slot] == denoiser->step) {
            trace->commits[first + slot] =
                (qd_commit){choice.token, denoiser->step, choice.log_prob, choice.margin};
            fresh[count++] = slot;
        } else if (denoiser->commit_steps[slot] != QD_MASKED && trace->settings.revisit) {
            qd_commit_note(&trace->commits[first + slot], choice.token);
        }
    }
    if (!trace->hidden)
        return;
    qd_device *device = denoiser->model->device;
    QD_AUTOFREE float *rows = QD_NEW(float, device->count ? 0 : count *width);
    const int32_t *slots = qd_arena_copy(&device->scratch, fresh, (size_t)count * 4);
    device->ops->download(rows, QD_F32, qd_gather(device, denoiser->hidden, slots, count));
    for (int64_t i = 0; i < count && !device->count; i++)
        memcpy(trace->hidden + (first + fresh[i]) * width, rows + i * width, (size_t)width * 4);
}

void qd_trace_run(qd_trace *trace, qd_model *model, const char *journal, qd_progress progress) {
    size_t window = (size_t)trace->settings.window;
    qd_watcher watcher = {record_step,
                          trace,
                          {{trace->commits, window * sizeof(qd_commit)},
                           {trace->hidden, trace->hidden ? window * trace->arch->width * 4 : 0}}};
    qd_denoise(NULL, model, trace->prompts, trace->settings, watcher, journal, progress);
}

void qd_trace_state(qd_sequences *canvas, const qd_trace *trace, int32_t prompt, int32_t step) {
    int32_t length = qd_sequence_length(trace->prompts, prompt);
    int32_t *tokens = qd_sequences_add(canvas, length + trace->settings.window);
    const qd_commit *commits = qd_trace_window(trace, prompt);
    memcpy(tokens, trace->prompts->tokens + trace->prompts->starts[prompt], (size_t)length * 4);
    for (int32_t i = 0; i < trace->settings.window; i++)
        tokens[length + i] = commits[i].step < step ? commits[i].token : trace->arch->mask_token;
}

bool qd_trace_save(const qd_trace *trace, const char *path, qd_error *err) {
    qd_writer *writer = qd_writer_open(path, err);
    if (!writer)
        return false;
    qd_writer_add(writer, trace->commits, qd_trace_slots(trace) * sizeof(qd_commit));
    qd_writer_add(writer, trace->hidden, trace->hidden ? hidden_count(trace) * 4 : 0);
    return qd_writer_commit(writer, err);
}

bool qd_trace_load(qd_trace *trace, const char *path, qd_error *err) {
    size_t commits = qd_trace_slots(trace) * sizeof(qd_commit),
           hidden = trace->hidden ? hidden_count(trace) * 4 : 0;
    qd_mapping file;
    if (!qd_mapping_open(&file, path, err))
        return false;
    bool whole = file.size == commits + hidden;
    if (whole)
        memcpy(trace->commits, file.bytes, commits);
    if (whole && hidden)
        memcpy(trace->hidden, file.bytes + commits, hidden);
    qd_mapping_close(&file);
    return whole ||
           qd_fail(err, QD_INTERNAL, "The cached %s is damaged. Empty the data folder's cache.",
                   qd_path_name(path));
}
