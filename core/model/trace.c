#include "core/model/trace.h"

#include "core/base/file.h"
#include "core/base/memory.h"
#include "core/model/canvas.h"
#include "core/model/policy.h"

static int32_t versions_per_slot(const qd_trace *trace) {
    return qd_longest_stay(trace->arch, &trace->settings);
}

/* Its arrays, by prompt. */
static qd_watcher columns_of(const qd_trace *trace) {
    size_t room = (size_t)qd_trace_room(trace);
    return (qd_watcher){
        .columns = {{trace->commits, room * sizeof(qd_commit)},
                    {trace->hidden, trace->hidden ? room * trace->arch->width * 4 : 0},
                    {trace->steps, 4},
                    {trace->versions, trace->versions ? room * versions_per_slot(trace) * 4 : 0}}};
}

qd_trace qd_trace_new(const qd_arch *arch, const qd_sequences *prompts, qd_decoding settings,
                      bool keep_hidden) {
    qd_trace trace = {arch, prompts, settings};
    size_t slots = (size_t)prompts->count * (size_t)qd_trace_room(&trace);
    trace.commits = QD_NEW(qd_commit, slots);
    trace.hidden = keep_hidden ? QD_NEW(float, slots * arch->width) : NULL;
    trace.steps = QD_NEW(int32_t, prompts->count);
    if (qd_rewrites(settings.policy))
        trace.versions = QD_NEW(int32_t, slots * versions_per_slot(&trace));
    return trace;
}

void qd_trace_free(qd_trace *trace) {
    free(trace->commits);
    free(trace->hidden);
    free(trace->steps);
    free(trace->versions);
    *trace = (qd_trace){0};
}

static void record_slot(const qd_trace *trace, int64_t index, qd_slot slot, int32_t step) {
    qd_choice choice = slot.choice;
    if (slot.committed == step)
        trace->commits[index] =
            (qd_commit){choice.token, step, choice.log_prob, choice.margin, .opened = slot.opened};
    else if (trace->settings.revisit)
        qd_commit_note(&trace->commits[index], choice.token);
    if (!trace->versions)
        return;
    int32_t count = versions_per_slot(trace);
    for (int32_t age = step - slot.committed; age < count; age++)
        trace->versions[index * count + age] = slot.token;
}

static void record_hidden(const qd_trace *trace, const qd_denoiser *denoiser) {
    qd_device *device = denoiser->model->device;
    int64_t total = (int64_t)denoiser->count * denoiser->room, width = trace->arch->width,
            count = 0;
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, total);
    for (const qd_slot *slot = denoiser->slots; slot < denoiser->slots + total; slot++)
        if (slot->committed == denoiser->step)
            rows[count++] = slot->row;
    QD_AUTOFREE float *values = QD_NEW(float, device->count ? 0 : count *width);
    const int32_t *wanted = qd_arena_copy(&device->scratch, rows, (size_t)count * 4);
    device->ops->download(values, QD_F32, qd_gather(device, denoiser->hidden, wanted, count));
    float *into = trace->hidden + (int64_t)denoiser->first * denoiser->room * width;
    for (int64_t slot = 0, done = 0; slot < total && !device->count; slot++)
        if (denoiser->slots[slot].committed == denoiser->step)
            memcpy(into + slot * width, values + done++ * width, (size_t)width * 4);
}

static void record_step(void *context, const qd_denoiser *denoiser) {
    const qd_trace *trace = context;
    for (int32_t i = 0; i < denoiser->count; i++) {
        int64_t prompt = denoiser->first + i;
        qd_cursor at = denoiser->cursors[i];
        const qd_slot *slots = qd_denoiser_window(denoiser, i);
        trace->steps[prompt] += at.first < at.end;
        for (int32_t j = at.first; j < at.end; j++)
            if (slots[j].committed != QD_NEVER)
                record_slot(trace, prompt * denoiser->room + j, slots[j], denoiser->step);
    }
    if (trace->hidden)
        record_hidden(trace, denoiser);
}

void qd_trace_run(qd_trace *trace, qd_model *model, const char *journal, qd_progress progress) {
    qd_watcher watcher = columns_of(trace);
    watcher.watch = record_step;
    watcher.context = trace;
    qd_denoise(NULL, model, trace->prompts, trace->settings, watcher, journal, progress);
}

int32_t qd_trace_token(const qd_trace *trace, int32_t prompt, int32_t position, int32_t step) {
    const qd_commit *commit = qd_trace_window(trace, prompt) + position;
    if (step <= commit->step)
        return qd_noise_at(trace->arch, &trace->settings, prompt, position, step);
    if (!trace->versions)
        return commit->token;
    int32_t count = versions_per_slot(trace);
    return trace
        ->versions[(commit - trace->commits) * count + QD_MIN(step - commit->step, count) - 1];
}

int32_t qd_trace_reach(const qd_trace *trace, int32_t prompt, int32_t step) {
    int32_t reach = qd_window_extent(trace->arch, trace->settings.window,
                                     qd_sequence_length(trace->prompts, prompt));
    while (qd_trace_window(trace, prompt)[reach - 1].opened > step)
        reach--;
    return reach;
}

int32_t qd_trace_state(qd_sequences *canvas, const qd_trace *trace, int32_t prompt, int32_t step) {
    int32_t length = qd_sequence_length(trace->prompts, prompt);
    int32_t reach = qd_trace_reach(trace, prompt, step);
    int32_t *tokens = qd_sequences_add(canvas, length + reach);
    memcpy(tokens, trace->prompts->tokens + trace->prompts->starts[prompt], (size_t)length * 4);
    for (int32_t i = 0; i < reach; i++)
        tokens[length + i] = qd_trace_token(trace, prompt, i, step);
    return reach;
}

qd_mat qd_trace_replay(qd_prefix_cache *cache, const qd_trace *trace, int32_t prompt,
                       int32_t member, int32_t step) {
    int32_t length = trace->arch->mask.block;
    qd_sequences state = {0};
    int32_t reach = qd_trace_state(&state, trace, prompt, step);
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, length);
    for (int32_t i = 0; i < length; i++)
        rows[i] = qd_sequences_rows(&state) - length + i;
    qd_mat hidden = qd_cached_hidden(cache, &state, &member, rows, length);
    qd_refine(qd_canvas_signals(cache, member), cache->model,
              (qd_refining){hidden, step - qd_trace_window(trace, prompt)[reach - 1].opened,
                            trace->settings.steps});
    qd_sequences_free(&state);
    return hidden;
}

bool qd_trace_save(const qd_trace *trace, const char *path, qd_error *err) {
    qd_watcher all = columns_of(trace);
    return qd_columns_save((qd_column_items){all.columns, 0, trace->prompts->count}, path, err);
}

bool qd_trace_load(qd_trace *trace, const char *path, qd_error *err) {
    qd_watcher all = columns_of(trace);
    return qd_columns_load((qd_column_items){all.columns, 0, trace->prompts->count}, path) ||
           qd_fail(err, QD_INTERNAL, "The cached %s is damaged. Empty the data folder's cache.",
                   qd_path_name(path));
}
