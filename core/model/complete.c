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
    int32_t *lengths; /* per sequence: how much of its run is filled */
    bool stops;       /* at an end token */
    int32_t steps;    /* the total of its progress, the same for all groups */
    qd_mat cache, memory;
    /* The sequences that have not ended, each with the span of its newest tokens. */
    int32_t live, *members;
    qd_span *spans;
    qd_turns turns;
} group;

/* For as many live sequences, from `first` on, as one pass should take. Returns how many. */
static int32_t predict_next(qd_choice *choices, const group *g, int32_t first, int32_t step) {
    qd_device *device = g->model->device;
    QD_AUTOFREE int32_t *last_rows = QD_NEW(int32_t, g->live);
    QD_AUTOFREE qd_draw *draws = QD_NEW(qd_draw, g->live);
    qd_span *spans = g->spans + first;
    qd_sequences fresh = {0};
    for (int32_t i = 0; first + i < g->live; i++) {
        qd_span *span = &spans[i];
        span->first_query = qd_sequences_rows(&fresh);
        if (i && span->first_query + span->queries > qd_pass_rows(g->model->arch))
            break;
        qd_sequences_add_copy(
            &fresh, g->canvas.tokens + span->first_key + span->keys - span->queries, span->queries);
        last_rows[i] = span->first_query + span->queries - 1;
        int32_t prompt = g->first + g->members[first + i];
        draws[i].key = qd_key(qd_key(g->settings.key, (uint64_t)prompt), (uint64_t)step);
    }
    int32_t count = fresh.count;
    qd_mark mark = qd_scratch_mark(device);
    qd_mat hidden = qd_scratch(device, device->work, count, g->model->arch->width);
    qd_model_extend(g->model, hidden, g->cache,
                    (qd_extension){spans, count, fresh.tokens, g->memory}, last_rows);
    qd_predict((qd_prediction){g->model, hidden, choices + first}, draws,
               (qd_sampling){g->settings.temperature, true, g->settings.top_p, g->settings.top_k});
    qd_scratch_rewind(device, mark);
    qd_sequences_free(&fresh);
    return count;
}

static void take_step(group *g, int32_t step) {
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, g->live);
    /* The first step takes the prompts, and one that outgrows RoPE's tables makes them anew. */
    bool special = !step;
    for (int32_t i = 0; i < g->live; i++)
        special |= g->spans[i].keys > g->model->rope.tables[0].rows;
    uint64_t kind = qd_key(qd_stretch_of(step, g->settings.window),
                           qd_stretch_of(g->live - 1, g->canvas.count));
    QD_TURN (g->model->device, &g->turns, special ? ~(uint64_t)step : kind)
        for (int32_t done = 0; done < g->live;)
            done += predict_next(choices, g, done, step);
    bool stops = g->stops && !g->model->device->count;
    int32_t live = 0;
    for (int32_t i = 0; i < g->live; i++) {
        qd_span span = g->spans[i];
        int32_t member = g->members[i];
        g->canvas.tokens[span.first_key + span.keys] = choices[i].token;
        if (++g->lengths[member] < qd_sequence_length(&g->canvas, member) &&
            !(stops && qd_arch_ends_with(g->model->arch, choices[i].token))) {
            g->members[live] = member;
            g->spans[live++] = (qd_span){0, 1, span.first_key, span.keys + 1, member};
        }
    }
    g->live = live;
}

/* No sequence has more room left than the settings' window. */
static void decode(group g, qd_progress progress) {
    qd_device *device = g.model->device;
    g.live = g.canvas.count;
    QD_AUTOFREE int32_t *members = g.members = QD_NEW(int32_t, g.live);
    QD_AUTOFREE qd_span *spans = g.spans = QD_NEW(qd_span, g.live);
    for (int32_t i = 0; i < g.live; i++) {
        members[i] = i;
        spans[i] = (qd_span){0, g.lengths[i], g.canvas.starts[i], g.lengths[i], i};
    }
    qd_mark mark = qd_scratch_mark(device);
    g.cache =
        qd_scratch(device, device->work, qd_sequences_rows(&g.canvas), g.model->arch->cache_width);
    if (g.model->arch->memory_width)
        g.memory = qd_scratch(device, QD_F32, g.live, g.model->arch->memory_width);
    for (int32_t step = 0; g.live; step++) {
        qd_progress_report(progress, (int64_t)step * g.steps / g.settings.window, g.steps);
        take_step(&g, step);
    }
    qd_scratch_rewind(device, mark);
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
    int32_t window = all->settings.window;
    qd_sequences canvas = qd_sequences_canvas(all->prompts, first, window, all->model->arch);
    QD_AUTOFREE int32_t *lengths = QD_NEW(int32_t, canvas.count);
    for (int32_t i = 0; i < canvas.count; i++)
        lengths[i] = qd_sequence_length(all->prompts, first + i);
    decode((group){.model = all->model,
                   .settings = all->settings,
                   .first = first,
                   .canvas = canvas,
                   .lengths = lengths,
                   .stops = true,
                   .steps = window},
           progress);
    for (int32_t i = 0; i < canvas.count; i++)
        all->written[first + i] = lengths[i] - qd_sequence_length(all->prompts, first + i);
    qd_canvas_copy_windows(all->windows + (int64_t)first * window, &canvas, window);
    qd_sequences_free(&canvas);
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

/* Each step reads all the weights, so a group should be large, and its cache is what limits that.
 * It may hold as many values as a few blocks have weights, which is about what rounding one needs.
 * A large pool is rounded in groups, and so counts for less. */
enum { MOST_DRAFTS = 64, CACHE_BLOCKS = 8, SMALL_CACHE = 1 << 27, LARGE_POOL = 1 << 27 };

typedef struct {
    qd_model *model;
    const qd_drafts *drafts;
    int32_t group_size;
} drafting;

/* Groups are of even size. */
static int32_t drafts_per_group(const qd_drafts *drafts, const qd_arch *arch) {
    int64_t weights = 0;
    QD_EACH_LINEAR (spec, arch)
        weights += QD_MIN(spec->shape.rows * spec->shape.cols,
                          qd_is_routed(spec) ? LARGE_POOL : INT64_MAX);
    int64_t values = QD_MAX(CACHE_BLOCKS * weights / arch->block_count, SMALL_CACHE);
    int64_t each = arch->cache_width * drafts->length + 2 * arch->memory_width; /* that is fp32 */
    int64_t most = QD_MAX(QD_MIN(values / each, MOST_DRAFTS), 1);
    return (int32_t)qd_ceil_div(drafts->count, qd_ceil_div(drafts->count, most));
}

static int32_t draft_group_size(void *context, int32_t first) {
    const drafting *all = context;
    return QD_MIN(all->group_size, all->drafts->count - first);
}

static void complete_draft_group(void *context, int32_t first, qd_progress progress) {
    const drafting *all = context;
    const qd_drafts *drafts = all->drafts;
    int32_t count = draft_group_size(context, first);
    QD_AUTOFREE int32_t *starts = QD_NEW(int32_t, count + 1);
    QD_AUTOFREE int32_t *lengths = QD_NEW(int32_t, count);
    for (int32_t i = 0; i < count; i++) {
        starts[i + 1] = starts[i] + drafts->length;
        lengths[i] = drafts->given[first + i];
    }
    decode((group){.model = all->model,
                   .settings = {.window = drafts->length - lengths[0],
                                .temperature = 1,
                                .top_p = 1,
                                .key = drafts->key},
                   .first = first,
                   .canvas = {.tokens = drafts->tokens + (int64_t)first * drafts->length,
                              .starts = starts,
                              .count = count},
                   .lengths = lengths,
                   .steps = drafts->length},
           progress);
}

void qd_complete_drafts(const qd_drafts *drafts, qd_model *model, const char *journal,
                        qd_progress progress) {
    drafting all = {model, drafts, drafts_per_group(drafts, model->arch)};
    qd_journal_run(journal,
                   (qd_pieces){.items = drafts->count,
                               .steps = drafts->length,
                               .size = draft_group_size,
                               .make = complete_draft_group,
                               .context = &all,
                               .columns = {{drafts->tokens, (size_t)drafts->length * 4}}},
                   progress);
}
