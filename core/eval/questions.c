#include "core/eval/questions.h"

#include "core/base/memory.h"
#include "core/model/canvas.h"
#include "core/model/denoise.h"
#include "core/model/prefix_cache.h"
#include "kernels/math/random.h"

static void ask(qd_questions *q, qd_question question) {
    q->items = qd_grow(q->items, &q->capacity, (size_t)q->count + 1, sizeof *q->items);
    q->items[q->count++] = question;
}

static void ask_causally(qd_questions *q, qd_continuation text) {
    int32_t start = qd_sequences_rows(&q->inputs);
    qd_sequences_add_copy(&q->inputs, text.tokens, text.length);
    for (int32_t i = text.first; i < text.length; i++)
        ask(q, (qd_question){start + i - 1, text.tokens[i], text.owner,
                             1.0 / (text.length - text.first)});
}

static void ask_with_masks(qd_questions *q, qd_continuation text) {
    int32_t n = text.length - text.first, draws = n > 1 ? text.draws : 1;
    QD_AUTOFREE int32_t *order = QD_NEW(int32_t, n);
    for (int32_t draw = 0; draw < draws; draw++) {
        int32_t k = 1 + (int32_t)((draw + (double)qd_uniform(text.key)) / draws * n);
        qd_sequences_add_copy(&q->inputs, text.tokens, text.length);
        if (qd_decodes_in_blocks(q->arch))
            qd_sequences_add_copy(&q->clean, text.tokens, text.length);
        int32_t last = q->inputs.count - 1;
        qd_permute(order, n, qd_key(text.key, (uint64_t)draw));
        for (int32_t i = text.first; i < text.length; i++)
            if (order[i - text.first] < k) {
                q->inputs.tokens[q->inputs.starts[last] + i] = qd_unknown_token(
                    q->arch, qd_key(qd_key(~text.key, (uint64_t)draw), (uint64_t)i));
                ask(q, (qd_question){qd_predicting_row(q->arch, &q->inputs, last, text.length - i),
                                     text.tokens[i], text.owner, 1.0 / k / draws});
            }
    }
}

void qd_questions_add(qd_questions *q, qd_continuation text) {
    (qd_is_autoregressive(q->arch) ? ask_causally : ask_with_masks)(q, text);
}

void qd_questions_repeat(qd_questions *q, int32_t target, int32_t owner) {
    qd_question last = q->items[q->count - 1];
    ask(q, (qd_question){last.row, target, owner, last.share});
}

void qd_questions_free(qd_questions *q) {
    qd_sequences_free(&q->inputs);
    qd_sequences_free(&q->clean);
    free(q->items);
}

/* Inputs that go through their blocks together. */
typedef struct {
    const qd_questions *q;
    int32_t first, count;
    int32_t *next; /* per input: its first question that is still open */
    qd_prefix_cache cache;
    qd_mat hidden;   /* in the order in which they are answered */
    int32_t *places; /* per question: its row of that */
    int32_t done;
} blockwise;

/* Where in input `i` the token of a question lies, or else that input's length or more. */
static int32_t position_of(const qd_questions *q, int32_t question, int32_t i) {
    return question < q->count
               ? q->items[question].row + q->arch->family->shift - q->inputs.starts[i]
               : QD_NEVER;
}

/* Answers for the next block of each input that has questions. Gives whether there was any. */
static bool answer_next_blocks(blockwise *b) {
    const qd_questions *q = b->q;
    qd_device *device = b->cache.model->device;
    QD_AUTOFREE int32_t *members = QD_NEW(int32_t, b->count);
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, b->hidden.rows);
    qd_sequences states = {0};
    int32_t count = 0;
    for (int32_t member = 0; member < b->count; member++) {
        int32_t i = b->first + member, *next = &b->next[i], start = q->inputs.starts[i];
        int32_t length = qd_sequence_length(&q->inputs, i), position = position_of(q, *next, i);
        if (position >= length)
            continue;
        int32_t open = qd_block_start(q->arch->mask, position, length);
        int32_t end = qd_block_end(q->arch->mask, position, length),
                own = qd_sequences_rows(&states);
        members[states.count] = member;
        qd_sequences_add_copy(&states, q->clean.tokens + start, end);
        memcpy(states.tokens + own + open, q->inputs.tokens + start + open,
               (size_t)(end - open) * 4);
        for (; position_of(q, *next, i) < end; ++*next) {
            b->places[*next] = b->done + count;
            rows[count++] = own + q->items[*next].row - start;
        }
    }
    qd_mark mark = qd_scratch_mark(device);
    if (count)
        device->ops->copy(qd_mat_rows(b->hidden, b->done, count),
                          qd_cached_hidden(&b->cache, &states, members, rows, count));
    qd_scratch_rewind(device, mark);
    b->done += count;
    qd_sequences_free(&states);
    return count;
}

static qd_mat blockwise_hidden(qd_model *model, const qd_questions *q) {
    qd_device *device = model->device;
    QD_AUTOFREE int32_t *next = QD_NEW(int32_t, q->inputs.count);
    QD_AUTOFREE int32_t *places = QD_NEW(int32_t, q->count);
    for (int32_t i = 0, question = 0; i < q->inputs.count; i++)
        for (next[i] = question; position_of(q, question, i) < qd_sequence_length(&q->inputs, i);)
            question++;
    blockwise b = {.q = q,
                   .next = next,
                   .places = places,
                   .hidden = qd_scratch(device, device->work, q->count, q->arch->width)};
    for (; b.first < q->inputs.count; b.first += b.count) {
        qd_sequences pass = qd_sequences_pass(&q->inputs, b.first, q->arch);
        qd_mark mark = qd_scratch_mark(device);
        b.count = pass.count;
        b.cache = qd_prefix_cache_new(model, &pass, 0);
        while (answer_next_blocks(&b))
            continue;
        qd_prefix_cache_free(&b.cache);
        qd_scratch_rewind(device, mark);
    }
    return qd_gather(device, b.hidden,
                     qd_arena_copy(&device->scratch, places, (size_t)q->count * 4), q->count);
}

void qd_questions_answer(qd_choice *choices, qd_distance *distances, const qd_questions *q,
                         qd_model *const *models, int32_t count) {
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, q->count);
    QD_AUTOFREE qd_draw *draws = QD_NEW(qd_draw, q->count);
    QD_AUTOFREE qd_prediction *predictions = QD_NEW(qd_prediction, count);
    for (int32_t i = 0; i < q->count; i++) {
        rows[i] = q->items[i].row;
        draws[i].target = q->items[i].target;
    }
    qd_mark mark = qd_scratch_mark(models[0]->device);
    for (int32_t m = 0; m < count; m++)
        predictions[m] = (qd_prediction){
            models[m],
            qd_decodes_in_blocks(q->arch) ? blockwise_hidden(models[m], q)
                                          : qd_model_hidden(models[m], &q->inputs, rows, q->count),
            choices + (int64_t)m * q->count};
    qd_predict_beside(distances, predictions, count, draws);
    qd_scratch_rewind(models[0]->device, mark);
}
