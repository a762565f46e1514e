#include "core/model/denoise.h"

#include "core/base/memory.h"
#include "kernels/math/random.h"

int32_t qd_predicting_row(const qd_arch *arch, const qd_sequences *canvas, int32_t sequence,
                          int32_t from_end) {
    int32_t place = canvas->starts[sequence + 1] - from_end;
    return arch->family->shift && place > canvas->starts[sequence] ? place - 1 : place;
}

enum { TOKEN_DRAW, ORDER_DRAW };

static uint64_t slot_key(const qd_denoiser *denoiser, int32_t slot, uint64_t draw) {
    int32_t window = denoiser->settings.window, prompt = denoiser->first + slot / window;
    uint64_t key = qd_key(qd_key(denoiser->settings.key, draw), (uint64_t)prompt);
    return qd_key(qd_key(key, (uint64_t)denoiser->step), (uint64_t)(slot % window));
}

static bool follows_time_grid(qd_policy policy) {
    return policy >= QD_ORIGIN;
}

/* How many of a window's first slots may commit at this step. */
static int32_t open_slots(const qd_denoiser *denoiser) {
    const qd_decoding *s = &denoiser->settings;
    int32_t steps_per_block = s->steps / (s->window / s->block_length);
    return (denoiser->step / steps_per_block + 1) * s->block_length;
}

/* For the first `reach` slots of each window. */
static void predict(qd_denoiser *denoiser, int32_t reach) {
    const qd_decoding *settings = &denoiser->settings;
    qd_model *model = denoiser->model;
    int32_t total = qd_denoiser_slots(denoiser), window = settings->window, count = 0;
    QD_AUTOFREE int32_t *slots = QD_NEW(int32_t, total);
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, total);
    QD_AUTOFREE qd_draw *draws = QD_NEW(qd_draw, total);
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, total);
    for (int32_t slot = 0; slot < total; slot++)
        if (slot % window < reach &&
            (settings->revisit || denoiser->commit_steps[slot] == QD_MASKED)) {
            draws[count].key = slot_key(denoiser, slot, TOKEN_DRAW);
            rows[count] = qd_predicting_row(model->arch, &denoiser->canvas, slot / window,
                                            window - slot % window);
            slots[count++] = slot;
        }
    denoiser->hidden = qd_model_hidden(model, &denoiser->canvas, rows, count);
    qd_predict((qd_prediction){model, denoiser->hidden, choices}, draws,
               (qd_sampling){settings->temperature, follows_time_grid(settings->policy),
                             settings->top_p, settings->top_k});
    for (int32_t i = 0; i < count; i++)
        denoiser->choices[slots[i]] = choices[i];
}

/* Point k of Dream's grid from 1 to 0.001, in fp32 and counted from the nearer end, as PyTorch's
 * linspace does: a share is truncated, so its last bit can move a commit. */
static float grid_time(int32_t k, int32_t steps) {
    float step = (1e-3F - 1.0F) / (float)steps;
    return k < (steps + 1) / 2 ? fmaf(step, (float)k, 1.0F)
                               : fmaf(-step, (float)(steps - k), 1e-3F);
}

static float grid_share(int32_t step, int32_t steps) {
    return step == steps - 1 ? 1 : 1 - grid_time(step + 1, steps) / grid_time(step, steps);
}

/* Higher commits sooner. */
static double score_of(const qd_denoiser *denoiser, int32_t slot) {
    const qd_decoding *settings = &denoiser->settings;
    qd_choice choice = denoiser->choices[slot];
    uint64_t key = slot_key(denoiser, slot, ORDER_DRAW);
    if (settings->policy == QD_RANDOM || settings->policy == QD_ORIGIN)
        return -qd_uniform(key);
    double score = settings->policy == QD_TOPK_MARGIN ? choice.margin
                   : settings->policy == QD_ENTROPY   ? -choice.entropy
                                                      : exp((double)choice.log_prob);
    return isnan(score) ? -INFINITY : score + settings->order_temperature * qd_gumbel(key);
}

typedef struct {
    double score;
    int32_t slot;
} candidate;

static int by_score(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->score != b->score ? (a->score > b->score ? -1 : 1) : a->slot - b->slot;
}

/* How many of one sequence's ranked candidates commit at this step. */
static int32_t quota(const qd_denoiser *denoiser, const candidate *ranked, int32_t count) {
    const qd_decoding *s = &denoiser->settings;
    if (!follows_time_grid(s->policy)) {
        int32_t steps = s->steps / (s->window / s->block_length);
        return s->block_length / steps + (denoiser->step % steps < s->block_length % steps);
    }
    float share = grid_share(denoiser->step, s->steps);
    if (s->policy != QD_ORIGIN)
        return (int32_t)((float)count * share);
    int32_t lucky = 0;
    while (lucky < count && -ranked[lucky].score < share)
        lucky++;
    return lucky;
}

static void pick(qd_denoiser *denoiser) {
    const qd_decoding *s = &denoiser->settings;
    int32_t open = open_slots(denoiser);
    QD_AUTOFREE candidate *ranked = QD_NEW(candidate, s->window);
    for (int32_t first = 0; first < qd_denoiser_slots(denoiser); first += s->window) {
        if (first &&
            denoiser->model->device->count) { /* ranking is slow, and there are no scores */
            memcpy(denoiser->commit_steps + first, denoiser->commit_steps, (size_t)s->window * 4);
            continue;
        }
        int32_t count = 0;
        for (int32_t slot = first; slot < first + open; slot++)
            if (denoiser->commit_steps[slot] == QD_MASKED)
                ranked[count++] = (candidate){score_of(denoiser, slot), slot};
        qsort(ranked, (size_t)count, sizeof *ranked, by_score);
        for (int32_t i = quota(denoiser, ranked, count) - 1; i >= 0; i--)
            denoiser->commit_steps[ranked[i].slot] = denoiser->step;
    }
}

static void write_commits(qd_denoiser *denoiser) {
    int32_t window = denoiser->settings.window;
    for (int32_t slot = 0; slot < qd_denoiser_slots(denoiser); slot++)
        if (denoiser->commit_steps[slot] == denoiser->step)
            denoiser->canvas
                .tokens[denoiser->canvas.starts[slot / window + 1] - window + slot % window] =
                denoiser->choices[slot].token;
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
    return qd_canvas_count(all->prompts, first, all->settings.window, all->model->arch);
}

static void decode_batch(void *context, int32_t first, qd_progress progress) {
    const decoding *all = context;
    qd_model *model = all->model;
    qd_watcher watcher = all->watcher;
    int32_t window = all->settings.window;
    qd_denoiser d = {model, all->settings, first,
                     qd_sequences_canvas(all->prompts, first, window, model->arch)};
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, qd_denoiser_slots(&d));
    QD_AUTOFREE int32_t *commit_steps = QD_NEW(int32_t, qd_denoiser_slots(&d));
    for (int32_t slot = 0; slot < qd_denoiser_slots(&d); slot++)
        commit_steps[slot] = QD_MASKED;
    d.choices = choices;
    d.commit_steps = commit_steps;
    qd_turns turns = {0};
    for (; d.step < d.settings.steps; d.step++) {
        qd_progress_report(progress, d.step, d.settings.steps);
        qd_mark mark = qd_scratch_mark(model->device);
        QD_TURN (model->device, &turns, qd_stretch_of(d.step, d.settings.steps))
            predict(&d, watcher.watch ? window : open_slots(&d));
        pick(&d);
        if (watcher.watch)
            watcher.watch(watcher.context, &d);
        write_commits(&d);
        qd_scratch_rewind(model->device, mark);
    }
    qd_canvas_copy_windows(all->windows + (int64_t)first * window, &d.canvas, window);
    qd_sequences_free(&d.canvas);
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
                               {{windows, window * 4}, watcher.columns[0], watcher.columns[1]}},
                   progress);
    for (int32_t i = 0; outputs && i < prompts->count; i++)
        qd_sequences_add_copy(outputs, windows + i * window, settings.window);
}

enum { DRAFT_STEPS = 8 }; /* each costs a pass over all the samples */

typedef struct {
    qd_model *model;
    const qd_drafts *drafts;
    int32_t steps;
} drafting;

/* A batch has one size of window. */
static int32_t draft_batch_size(void *context, int32_t first) {
    const drafting *all = context;
    const qd_drafts *drafts = all->drafts;
    int32_t most = QD_MIN(qd_pass_rows(all->model->arch) / drafts->length, drafts->count - first);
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
    decoding batch = {.model = all->model,
                      .prompts = &prompts,
                      .settings = {.policy = QD_RANDOM,
                                   .window = window,
                                   .steps = all->steps,
                                   .block_length = window,
                                   .temperature = 1,
                                   .top_p = 1,
                                   .key = qd_key(all->drafts->key, (uint64_t)first)},
                      .windows = windows};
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
