#include "core/eval/choices.h"

#include "core/base/journal.h"
#include "core/base/memory.h"
#include "core/eval/questions.h"
#include "kernels/math/random.h"

typedef struct {
    qd_model *model;
    const qd_prompts *rows;
    int32_t draws;
    qd_row_mark *marks;
    qd_turns turns;
} marking;

/* One prediction then scores them all, as where the choices are letters. */
static bool has_single_tokens(const qd_prompt *row) {
    for (int32_t c = 0; c < row->choice_count; c++)
        if (row->choices[c].tokens.count != 1)
            return false;
    return row->tokens.count >=
           (size_t)row->choice_count; /* a pass has no more answers than rows */
}

static int64_t tokens_of(const marking *all, const qd_prompt *row) {
    if (!row->choice_count || has_single_tokens(row))
        return row->choice_count ? (int64_t)row->tokens.count : 0;
    int64_t tokens = 0;
    for (int32_t c = 0; c < row->choice_count; c++)
        tokens += (int64_t)(row->tokens.count + row->choices[c].tokens.count);
    return tokens * (qd_is_autoregressive(all->model->arch) ? 1 : all->draws);
}

static int32_t batch_size(void *context, int32_t first) {
    const marking *all = context;
    int64_t tokens = tokens_of(all, &all->rows->items[first]);
    int32_t end = first + 1;
    while (end < all->rows->count &&
           (tokens += tokens_of(all, &all->rows->items[end])) <= qd_pass_rows(all->model->arch))
        end++;
    return end - first;
}

/* A row's choices get the same draws, so that chance favours none of them. */
static void ask_about(qd_questions *q, const marking *all, int32_t index, int32_t owner) {
    const qd_prompt *row = &all->rows->items[index];
    qd_tokens whole = {0};
    for (int32_t c = 0; c < row->choice_count; c++) {
        const qd_tokens *choice = &row->choices[c].tokens;
        if (c && has_single_tokens(row)) {
            qd_questions_repeat(q, choice->ids[0], owner + c);
            continue;
        }
        whole.count = 0;
        qd_tokens_add(&whole, row->tokens.ids, row->tokens.count);
        qd_tokens_add(&whole, choice->ids, choice->count);
        qd_questions_add(q, (qd_continuation){.tokens = whole.ids,
                                              .length = (int32_t)whole.count,
                                              .first = (int32_t)row->tokens.count,
                                              .owner = owner + c,
                                              .draws = all->draws,
                                              .key = qd_key(0, (uint64_t)index)});
    }
    free(whole.ids);
}

/* `means` are log-likelihoods per token. Ties go to the first, and NaN is never right. */
static bool is_likeliest(const qd_prompt *row, const double *means, bool normalized) {
    double best = -INFINITY;
    int32_t chosen = -1;
    for (int32_t c = 0; c < row->choice_count; c++) {
        qd_prompt_choice choice = row->choices[c];
        double score =
            means[c] * (double)choice.tokens.count / (normalized ? choice.characters : 1);
        chosen = score > best ? c : chosen;
        best = fmax(score, best);
    }
    return chosen == row->right_choice;
}

static void mark_rows(const marking *all, int32_t first, int32_t end) {
    qd_questions q = {all->model->arch};
    int32_t owners = 0;
    for (int32_t i = first; i < end; owners += all->rows->items[i++].choice_count)
        ask_about(&q, all, i, owners);
    QD_AUTOFREE qd_choice *predictions = QD_NEW(qd_choice, q.count);
    QD_AUTOFREE double *means = QD_NEW(double, owners);
    qd_questions_answer(predictions, NULL, &q, &all->model, 1);
    for (int32_t i = 0; i < q.count; i++)
        means[q.items[i].owner] += q.items[i].share * predictions[i].target_log_prob;
    for (int32_t i = first, owner = 0; i < end; owner += all->rows->items[i++].choice_count) {
        const qd_prompt *row = &all->rows->items[i];
        if (row->choice_count)
            all->marks[i] = (qd_row_mark){is_likeliest(row, means + owner, false),
                                          is_likeliest(row, means + owner, true)};
    }
    qd_questions_free(&q);
}

static void mark_batch(void *context, int32_t first, qd_progress progress) {
    (void)progress;
    marking *all = context;
    int32_t end = first + batch_size(context, first);
    int64_t tokens = 0;
    for (int32_t i = first; i < end; i++)
        tokens += tokens_of(all, &all->rows->items[i]);
    if (tokens)
        QD_TURN (all->model->device, &all->turns, qd_rough_size(tokens))
            mark_rows(all, first, end);
}

void qd_mark_choices(qd_row_mark *marks, qd_model *model, const qd_prompts *rows, int32_t draws,
                     const char *journal, qd_progress progress) {
    qd_journal_run(journal,
                   (qd_pieces){.items = rows->count,
                               .steps = 1,
                               .size = batch_size,
                               .make = mark_batch,
                               .context = &(marking){model, rows, draws, marks},
                               .columns = {{marks, sizeof *marks}}},
                   progress);
}
