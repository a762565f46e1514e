#include "core/model/complete.h"

#include "core/base/memory.h"
#include "kernels/math/random.h"

/* Prompts that are decoded together. Each has a run of the canvas and the same rows of the cache.
 */
typedef struct {
    qd_model *model;
    qd_decoding settings;
    int32_t first;
    qd_sequences canvas;
    qd_mat cache;
    /* The sequences that have not ended, each with the span of its newest tokens. */
    int32_t live, *members;
    qd_span *spans;
    int32_t *written; /* per sequence */
    qd_turns turns;
} group;

static void predict_next(qd_choice *choices, const group *g, int32_t step) {
    qd_device *device = g->model->device;
    QD_AUTOFREE int32_t *last_rows = QD_NEW(int32_t, g->live);
    QD_AUTOFREE qd_draw *draws = QD_NEW(qd_draw, g->live);
    qd_sequences fresh = {0};
    for (int32_t i = 0; i < g->live; i++) {
        qd_span *span = &g->spans[i];
        span->first_query = qd_sequences_rows(&fresh);
        qd_sequences_add_copy(
            &fresh, g->canvas.tokens + span->first_key + span->keys - span->queries, span->queries);
        last_rows[i] = span->first_query + span->queries - 1;
        int32_t prompt = g->first + g->members[i];
        draws[i].key = qd_key(qd_key(g->settings.key, (uint64_t)prompt), (uint64_t)step);
    }
    qd_mark mark = qd_scratch_mark(device);
    qd_mat hidden = qd_scratch(device, device->work, g->live, g->model->arch->width);
    qd_batch batch = qd_batch_of_spans(&g->model->rope, g->spans, g->live);
    batch.cache = g->cache;
    batch.host_spans = g->spans;
    qd_model_run(g->model, hidden, &batch, fresh.tokens, last_rows);
    qd_predict((qd_prediction){g->model, hidden, choices}, draws,
               (qd_sampling){g->settings.temperature, true, g->settings.top_p, g->settings.top_k});
    qd_scratch_rewind(device, mark);
    qd_sequences_free(&fresh);
}

static void take_step(group *g, int32_t step) {
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, g->live);
    /* The first step takes the prompts, and one that outgrows RoPE's tables makes them anew. */
    bool special = !step;
    for (int32_t i = 0; i < g->live; i++)
        special |= g->spans[i].keys > g->model->rope.tables[0].rows;
    QD_TURN (g->model->device, &g->turns,
             special ? ~(uint64_t)step : qd_stretch_of(step, g->settings.window))
        predict_next(choices, g, step);
    int32_t live = 0;
    for (int32_t i = 0; i < g->live; i++) {
        qd_span span = g->spans[i];
        g->canvas.tokens[span.first_key + span.keys] = choices[i].token;
        g->written[g->members[i]]++;
        if (g->model->device->count || !qd_arch_ends_with(g->model->arch, choices[i].token)) {
            g->members[live] = g->members[i];
            g->spans[live++] = (qd_span){0, 1, span.first_key, span.keys + 1};
        }
    }
    g->live = live;
}

typedef struct {
    qd_model *model;
    const qd_sequences *prompts;
    qd_decoding settings;
    int32_t *windows, *written; /* [prompts, window], [prompts] */
} completion;

static int32_t group_size(void *context, int32_t first) {
    const completion *all = context;
    return qd_canvas_count(all->prompts, first, all->settings.window, all->model->arch);
}

static void complete_group(void *context, int32_t first, qd_progress progress) {
    const completion *all = context;
    qd_model *model = all->model;
    const qd_arch *arch = model->arch;
    int32_t window = all->settings.window;
    group g = {model, all->settings, first, qd_sequences_canvas(all->prompts, first, window, arch),
               .written = all->written + first};
    int32_t count = g.live = g.canvas.count;
    QD_AUTOFREE int32_t *members = g.members = QD_NEW(int32_t, count);
    QD_AUTOFREE qd_span *spans = g.spans = QD_NEW(qd_span, count);
    for (int32_t i = 0; i < count; i++) {
        int32_t length = qd_sequence_length(all->prompts, first + i);
        members[i] = i;
        spans[i] = (qd_span){0, length, g.canvas.starts[i], length};
    }
    qd_mark mark = qd_scratch_mark(model->device);
    int64_t rows = qd_sequences_rows(&g.canvas);
    g.cache = qd_scratch(model->device, model->device->work, rows, arch->cache_width);
    for (int32_t step = 0; g.live && step < window; step++) {
        qd_progress_report(progress, step, window);
        take_step(&g, step);
    }
    qd_scratch_rewind(model->device, mark);
    qd_canvas_copy_windows(all->windows + (int64_t)first * window, &g.canvas, window);
    qd_sequences_free(&g.canvas);
}

void qd_complete(qd_sequences *outputs, qd_model *model, const qd_sequences *prompts,
                 qd_decoding settings, const char *journal, qd_progress progress) {
    size_t window = (size_t)settings.window;
    QD_AUTOFREE int32_t *windows = QD_NEW(int32_t, prompts->count * window);
    QD_AUTOFREE int32_t *written = QD_NEW(int32_t, prompts->count);
    qd_journal_run(journal,
                   (qd_pieces){prompts->count,
                               settings.window,
                               group_size,
                               complete_group,
                               &(completion){model, prompts, settings, windows, written},
                               {{windows, window * 4}, {written, 4}}},
                   progress);
    for (int32_t i = 0; i < prompts->count; i++)
        qd_sequences_add_copy(outputs, windows + i * window, written[i]);
}
