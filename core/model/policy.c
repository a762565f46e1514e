#include "core/model/policy.h"

#include "core/base/memory.h"
#include "core/model/canvas.h"

static uint64_t key_at(const qd_decoding *settings, qd_draw_use use, int32_t prompt,
                       int32_t position, int32_t step) {
    uint64_t key = qd_key(qd_key(settings->key, use), (uint64_t)prompt);
    return qd_key(qd_key(key, (uint64_t)step), (uint64_t)position);
}

uint64_t qd_slot_key(const qd_denoiser *denoiser, int32_t sequence, int32_t position,
                     qd_draw_use use) {
    return key_at(&denoiser->settings, use, denoiser->first + sequence, position, denoiser->step);
}

int32_t qd_noise_at(const qd_arch *arch, const qd_decoding *settings, int32_t prompt,
                    int32_t position, int32_t step) {
    return qd_unknown_token(arch, key_at(settings, QD_ORDER_DRAW, prompt, position, step));
}

static int32_t first_mask(const qd_denoiser *denoiser, int32_t sequence) {
    qd_cursor at = denoiser->cursors[sequence];
    while (at.first < at.end &&
           qd_denoiser_window(denoiser, sequence)[at.first].committed != QD_NEVER)
        at.first++;
    return at.first;
}

int32_t qd_commit_end(const qd_denoiser *denoiser, int32_t sequence) {
    const qd_decoding *s = &denoiser->settings;
    const qd_arch *arch = denoiser->model->arch;
    if (!qd_decodes_in_blocks(arch))
        return (denoiser->step / qd_steps_per_block(s) + 1) * s->block_length;
    int32_t end = denoiser->cursors[sequence].end, first = first_mask(denoiser, sequence);
    int32_t place = first - (end - s->block_length), run = arch->family->blocking.run;
    /* Under a shift, the block before predicts the first token, which is written by itself. */
    if (arch->family->shift && place == 0)
        return first + 1;
    return run ? QD_MIN(first - place % run + run, end) : end;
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
static double score_of(const qd_decoding *settings, qd_choice choice, uint64_t key) {
    if (settings->policy == QD_RANDOM || settings->policy == QD_ORIGIN)
        return -qd_uniform(key);
    double score = settings->policy == QD_TOPK_MARGIN ? choice.margin
                   : settings->policy == QD_ENTROPY   ? -choice.entropy
                                                      : exp((double)choice.log_prob);
    return isnan(score) ? -INFINITY : score + settings->order_temperature * qd_gumbel(key);
}

typedef struct {
    double score;
    int32_t position;
} candidate;

static int by_score(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->score != b->score ? (a->score > b->score ? -1 : 1) : a->position - b->position;
}

static int32_t count_above(const candidate *ranked, int32_t count, double score) {
    int32_t above = 0;
    while (above < count && ranked[above].score > score)
        above++;
    return above;
}

/* How many of the ranked candidates commit, at the step `age` since they were opened. */
static int32_t quota(const qd_denoiser *denoiser, const candidate *ranked, int32_t count,
                     int32_t age) {
    const qd_decoding *s = &denoiser->settings;
    if (qd_is_llada_policy(s->policy) || qd_has_threshold(s->policy)) {
        int32_t steps = qd_steps_per_block(s);
        int32_t share = s->block_length / steps + (age % steps < s->block_length % steps);
        /* An estimate takes the model to be sure of nothing. */
        if (qd_has_threshold(s->policy) && !denoiser->model->device->count)
            share = QD_MAX(share, count_above(ranked, count, s->threshold));
        return QD_MIN(share, count);
    }
    float share = grid_share(age, s->steps);
    return s->policy == QD_ORIGIN ? count_above(ranked, count, -share)
                                  : (int32_t)((float)count * share);
}

static void commit(const qd_denoiser *denoiser, int32_t sequence) {
    qd_slot *slots = qd_denoiser_window(denoiser, sequence);
    int32_t first = denoiser->cursors[sequence].first, end = qd_commit_end(denoiser, sequence),
            count = 0;
    QD_AUTOFREE candidate *ranked = QD_NEW(candidate, end - first);
    bool blind = denoiser->model->device->count; /* ranking is slow, and there are no scores */
    for (int32_t i = first; i < end; i++)
        if (slots[i].committed == QD_NEVER)
            ranked[count++] =
                (candidate){blind ? -(double)i / end
                                  : score_of(&denoiser->settings, slots[i].choice,
                                             qd_slot_key(denoiser, sequence, i, QD_ORDER_DRAW)),
                            i};
    if (!blind)
        qsort(ranked, (size_t)count, sizeof *ranked, by_score);
    int32_t taken = quota(denoiser, ranked, count, denoiser->step - slots[first].opened);
    for (const candidate *c = ranked; c < ranked + taken; c++) {
        slots[c->position].committed = denoiser->step;
        slots[c->position].token = slots[c->position].choice.token;
    }
}

/* Gives whether any token changed. */
static bool rewrite(const qd_denoiser *denoiser, int32_t sequence) {
    qd_cursor at = denoiser->cursors[sequence];
    qd_slot *slots = qd_denoiser_window(denoiser, sequence);
    bool changed = false;
    for (qd_slot *slot = slots + at.first; slot < slots + at.end; slot++)
        if (slot->committed < denoiser->step) {
            changed |= slot->token != slot->choice.token;
            slot->token = slot->choice.token;
        }
    return changed;
}

/* Draws are kept in order of entropy while those before sum to at most a bound. A position commits
 * when it is first kept. The canvas ends as its top tokens, once those are stable and sure. */
static bool renoise(const qd_denoiser *d, int32_t sequence) {
    const double bound = 0.1, sure = 0.005;
    qd_cursor at = d->cursors[sequence];
    qd_slot *slots = qd_denoiser_window(d, sequence);
    int32_t count = at.end - at.first;
    QD_AUTOFREE candidate *ranked = QD_NEW(candidate, count);
    double total = 0, before = 0;
    for (int32_t i = at.first; i < at.end; i++) {
        double entropy = isnan(slots[i].choice.entropy) ? INFINITY : slots[i].choice.entropy;
        ranked[i - at.first] = (candidate){-entropy, i};
        total += entropy;
    }
    qsort(ranked, (size_t)count, sizeof *ranked, by_score);
    bool blind = d->model->device->count; /* an estimate takes every step */
    bool done = d->step - slots[at.first].opened == d->settings.steps - 1 ||
                (!blind && at.stable && total / count < sure);
    for (const candidate *c = ranked; c < ranked + count; c++) {
        qd_slot *slot = &slots[c->position];
        bool kept = !blind && before <= bound;
        before -= c->score;
        if (kept || done)
            slot->committed = QD_MIN(slot->committed, d->step);
        slot->token = done   ? slot->choice.token
                      : kept ? slot->drawn
                             : qd_noise_at(d->model->arch, &d->settings, d->first + sequence,
                                           c->position, d->step + 1);
    }
    return done;
}

bool qd_apply_policy(const qd_denoiser *denoiser, int32_t sequence) {
    if (denoiser->settings.policy == QD_ENTROPY_BOUND)
        return renoise(denoiser, sequence);
    qd_cursor *at = &denoiser->cursors[sequence];
    bool was_full = first_mask(denoiser, sequence) == at->end;
    commit(denoiser, sequence);
    if (!qd_decodes_in_blocks(denoiser->model->arch))
        return denoiser->step == denoiser->settings.steps - 1;
    if (!qd_rewrites(denoiser->settings.policy))
        return first_mask(denoiser, sequence) == at->end;
    bool changed = rewrite(denoiser, sequence);
    return was_full && (!changed || ++at->rewriting_steps == QD_MOST_REWRITING_STEPS);
}
