#include "core/model/denoise.h"

#include "core/base/memory.h"
#include "core/model/canvas.h"
#include "core/model/policy.h"
#include "core/model/prefix_cache.h"
#include "kernels/math/random.h"

int32_t qd_predicting_row(const qd_arch *arch, const qd_sequences *canvas, int32_t sequence,
                          int32_t from_end) {
    int32_t place = canvas->starts[sequence + 1] - from_end;
    return arch->family->shift && place > canvas->starts[sequence] ? place - 1 : place;
}

/* Moves the cursor to the next block, or to the end. */
static void open_next(qd_denoiser *d, int32_t sequence, int32_t step) {
    qd_cursor *at = &d->cursors[sequence];
    int32_t before = at->prompt_length;
    at->first = at->end;
    at->end = qd_block_end(d->model->arch->mask, before + at->first, before + at->extent) - before;
    at->rewriting_steps = 0;
    for (int32_t i = at->first; i < at->end; i++) {
        qd_slot *slot = qd_denoiser_window(d, sequence) + i;
        slot->opened = step;
        slot->token = qd_noise_at(d->model->arch, &d->settings, d->first + sequence, i, step);
    }
}

/* The live sequences up to the ends of their open positions, and what is asked about them. */
typedef struct {
    qd_sequences states;
    int32_t *members;
    int32_t count, *rows;
    qd_draw *draws;
} inquiry;

static void ask_about(inquiry *q, const qd_denoiser *d, const qd_sequences *prompts,
                      int32_t sequence) {
    const qd_arch *arch = d->model->arch;
    qd_cursor at = d->cursors[sequence];
    qd_slot *slots = qd_denoiser_window(d, sequence);
    int32_t state = q->states.count,
            *tokens = qd_sequences_add(&q->states, at.prompt_length + at.end);
    q->members[state] = sequence;
    memcpy(tokens, prompts->tokens + prompts->starts[sequence], (size_t)at.prompt_length * 4);
    for (int32_t i = 0; i < at.end; i++)
        tokens[at.prompt_length + i] = slots[i].token;
    int32_t reach = d->predicts_all ? at.end : qd_commit_end(d, sequence);
    for (int32_t i = at.first; i < reach; i++) {
        /* What a finished block predicts cannot change. */
        bool settled = arch->family->shift && at.end - i == arch->mask.block;
        if (slots[i].committed != QD_NEVER && (settled || !d->settings.revisit))
            continue;
        q->rows[q->count] = qd_predicting_row(arch, &q->states, state, at.end - i);
        q->draws[q->count].key = qd_slot_key(d, sequence, i, QD_TOKEN_DRAW);
        slots[i].row = q->count++;
    }
}

/* Each canvas has a temperature of its own. */
static void refine(qd_denoiser *d, const qd_prefix_cache *cache, const inquiry *q) {
    int32_t length = d->model->arch->mask.block;
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, 2 * length);
    for (int32_t state = 0; state < q->states.count; state++) {
        qd_cursor *at = &d->cursors[q->members[state]];
        qd_slot *slots = qd_denoiser_window(d, q->members[state]) + at->first;
        qd_refine(qd_canvas_signals(cache, q->members[state]), d->model,
                  (qd_refining){qd_mat_rows(d->hidden, slots->row, length), d->step - slots->opened,
                                d->settings.steps, q->draws + slots->row, choices});
        at->stable = d->step > slots->opened;
        for (int32_t i = 0; i < length; i++) {
            at->stable &= slots[i].choice.token == choices[i].token;
            slots[i].choice = choices[i];
            slots[i].drawn = choices[length + i].token;
        }
    }
}

static void choose(qd_denoiser *d, const inquiry *q) {
    const qd_decoding *s = &d->settings;
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, q->count);
    qd_predict((qd_prediction){d->model, d->hidden, choices}, q->draws,
               (qd_sampling){s->temperature, !qd_is_llada_policy(s->policy), s->top_p, s->top_k});
    for (qd_slot *slot = d->slots; slot < qd_denoiser_window(d, d->count); slot++)
        if (slot->row != QD_NO_ROW)
            slot->choice = choices[slot->row];
}

static void predict(qd_denoiser *d, qd_prefix_cache *cache, const qd_sequences *prompts) {
    int32_t total = d->count * d->room;
    QD_AUTOFREE int32_t *members = QD_NEW(int32_t, d->count);
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, total);
    QD_AUTOFREE qd_draw *draws = QD_NEW(qd_draw, total);
    inquiry q = {.members = members, .rows = rows, .draws = draws};
    for (qd_slot *slot = d->slots; slot < d->slots + total; slot++)
        slot->row = QD_NO_ROW;
    for (int32_t i = 0; i < d->count; i++)
        if (d->cursors[i].first < d->cursors[i].extent)
            ask_about(&q, d, prompts, i);
    d->hidden = qd_cached_hidden(cache, &q.states, members, rows, q.count);
    if (qd_refines_canvas(d->model->arch))
        refine(d, cache, &q);
    else
        choose(d, &q);
    qd_sequences_free(&q.states);
}

/* Gives whether any sequence goes on. */
static bool write_step(qd_denoiser *d, qd_watcher watcher) {
    QD_AUTOFREE bool *done = QD_NEW(bool, d->count);
    for (int32_t i = 0; i < d->count; i++)
        done[i] = d->cursors[i].first < d->cursors[i].extent && qd_apply_policy(d, i);
    if (watcher.watch)
        watcher.watch(watcher.context, d);
    bool live = false;
    for (int32_t i = 0; i < d->count; i++) {
        if (done[i])
            open_next(d, i, d->step + 1);
        live |= d->cursors[i].first < d->cursors[i].extent;
    }
    return live;
}

typedef struct {
    qd_model *model;
    const qd_sequences *prompts;
    qd_decoding settings;
    qd_watcher watcher;
    int32_t *windows; /* [prompts, window] */
} decoding;

static int32_t batch_size(void *context, int32_t first) {
    const decoding *all = context;
    const qd_arch *arch = all->model->arch;
    return qd_canvas_count(all->prompts, first, qd_window_room(arch, all->settings.window), arch);
}

static qd_denoiser start(const decoding *all, int32_t first, int32_t count) {
    const qd_arch *arch = all->model->arch;
    int32_t window = all->settings.window, room = qd_window_room(arch, window);
    qd_denoiser d = {.model = all->model,
                     .settings = all->settings,
                     .first = first,
                     .count = count,
                     .room = room,
                     .slots = QD_NEW(qd_slot, count * room),
                     .cursors = QD_NEW(qd_cursor, count)};
    d.settings.revisit |= qd_rewrites(d.settings.policy);
    d.predicts_all = all->watcher.watch || d.settings.revisit;
    for (qd_slot *slot = d.slots; slot < qd_denoiser_window(&d, count); slot++)
        *slot = (qd_slot){.opened = QD_NEVER, .committed = QD_NEVER, .token = arch->mask_token};
    for (int32_t i = 0; i < count; i++) {
        int32_t length = qd_sequence_length(all->prompts, first + i);
        d.cursors[i] = (qd_cursor){length, qd_window_extent(arch, window, length)};
        open_next(&d, i, 0);
    }
    return d;
}

static void decode_batch(void *context, int32_t first, qd_progress progress) {
    const decoding *all = context;
    qd_device *device = all->model->device;
    qd_denoiser d = start(all, first, batch_size(context, first));
    qd_sequences prompts = qd_sequences_view(all->prompts, first, d.count);
    int32_t window = d.settings.window, steps = d.settings.steps;
    qd_mark start_mark = qd_scratch_mark(device);
    qd_prefix_cache cache = qd_prefix_cache_new(d.model, &prompts, d.room);
    qd_turns turns = {0};
    for (bool live = true; live; d.step++) {
        qd_progress_report(progress, QD_MIN(d.step, steps - 1), steps);
        qd_mark mark = qd_scratch_mark(device);
        QD_TURN (device, &turns, qd_step_key(d.model->arch, d.step, steps))
            predict(&d, &cache, &prompts);
        live = write_step(&d, all->watcher);
        qd_scratch_rewind(device, mark);
    }
    qd_scratch_rewind(device, start_mark);
    for (int32_t i = 0; i < d.count * window; i++)
        all->windows[(int64_t)first * window + i] =
            qd_denoiser_window(&d, i / window)[i % window].token;
    qd_prefix_cache_free(&cache);
    free(d.slots);
    free(d.cursors);
}

void qd_denoise(qd_sequences *outputs, qd_model *model, const qd_sequences *prompts,
                qd_decoding settings, qd_watcher watcher, const char *journal,
                qd_progress progress) {
    size_t window = (size_t)settings.window;
    QD_AUTOFREE int32_t *windows = QD_NEW(int32_t, prompts->count * window);
    qd_journal_run(journal,
                   (qd_pieces){prompts->count,
                               settings.steps,
                               batch_size,
                               decode_batch,
                               &(decoding){model, prompts, settings, watcher, windows},
                               {{windows, window * 4},
                                watcher.columns[0],
                                watcher.columns[1],
                                watcher.columns[2],
                                watcher.columns[3]}},
                   progress);
    for (int32_t i = 0; outputs && i < prompts->count; i++)
        qd_sequences_add_copy(outputs, windows + i * window, settings.window);
}

enum { DRAFT_STEPS = 8 }; /* for a window or a block; each costs a pass over all the samples */

typedef struct {
    qd_model *model;
    const qd_drafts *drafts;
    int32_t steps;
} drafting;

/* A batch has one size of window. */
static int32_t draft_batch_size(void *context, int32_t first) {
    const drafting *all = context;
    const qd_drafts *drafts = all->drafts;
    const qd_arch *arch = all->model->arch;
    int32_t most =
        QD_MIN(qd_pass_rows(arch) / qd_window_room(arch, drafts->length), drafts->count - first);
    int32_t count = 1;
    while (count < most && drafts->given[first + count] == drafts->given[first])
        count++;
    return count;
}

/* Commits are in random order, which samples the model where confidence would favour its habits. */
static void denoise_draft_batch(void *context, int32_t first, qd_progress progress) {
    const drafting *all = context;
    int64_t length = all->drafts->length, count = draft_batch_size(context, first);
    int32_t *tokens = all->drafts->tokens + first * length;
    int32_t given = all->drafts->given[first], window = all->drafts->length - given;
    qd_sequences prompts = {0};
    for (int64_t i = 0; i < count; i++)
        qd_sequences_add_copy(&prompts, tokens + i * length, given);
    QD_AUTOFREE int32_t *windows = QD_NEW(int32_t, count * window);
    int32_t block = qd_decodes_in_blocks(all->model->arch) ? all->model->arch->mask.block : window;
    decoding batch = {.model = all->model,
                      .prompts = &prompts,
                      .settings = {.policy = QD_RANDOM,
                                   .window = window,
                                   .steps = QD_MAX(QD_MIN(all->steps, block) * window / block, 1),
                                   .block_length = block,
                                   .temperature = 1,
                                   .top_p = 1,
                                   .key = qd_key(all->drafts->key, (uint64_t)first)},
                      .windows = windows};
    if (qd_refines_canvas(all->model->arch)) {
        batch.settings.policy = QD_ENTROPY_BOUND;
        batch.settings.steps = QD_CANVAS_STEPS;
    }
    decode_batch(&batch, 0, progress);
    for (int64_t i = 0; i < count; i++)
        memcpy(tokens + i * length + given, windows + i * window, (size_t)window * 4);
    qd_sequences_free(&prompts);
}

void qd_denoise_drafts(const qd_drafts *drafts, qd_model *model, const char *journal,
                       qd_progress progress) {
    int32_t steps = QD_MIN(DRAFT_STEPS, drafts->length - drafts->given[drafts->count - 1]);
    qd_journal_run(journal,
                   (qd_pieces){.items = drafts->count,
                               .steps = steps,
                               .size = draft_batch_size,
                               .make = denoise_draft_batch,
                               .context = &(drafting){model, drafts, steps},
                               .columns = {{drafts->tokens, (size_t)drafts->length * 4}}},
                   progress);
}
