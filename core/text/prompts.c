#include "core/text/samples.h"

#include "core/base/hash.h"
#include "core/base/memory.h"
#include "core/text/row_order.h"

/* How many short or repeated rows are passed over for each prompt, before short ones will do. */
enum { PATIENCE = 1000 };
enum { MOST_CHOICES = 256 };

static void free_prompt(qd_prompt *prompt) {
    free(prompt->tokens.ids);
    free(prompt->answer);
    for (int32_t i = 0; i < prompt->choice_count; i++)
        free(prompt->choices[i].tokens.ids);
    free(prompt->choices);
}

/* Keeps the last `limit` tokens, where the question is, behind the tokenizer's first token. */
static void cut_start(qd_tokens *tokens, size_t limit, int32_t first_token) {
    size_t lead = limit > 1 && tokens->ids[0] == first_token;
    memmove(tokens->ids + lead, tokens->ids + tokens->count - (limit - lead),
            (limit - lead) * sizeof *tokens->ids);
    tokens->count = limit;
}

/* As in lm-evaluation-harness, a choice's tokens are those that it adds to the prompt's. After a
 * chat template, it is a reply of its own. */
static bool read_choice(qd_prompt_choice *choice, qd_row_order *rows, int32_t index, size_t before,
                        qd_error *err) {
    qd_view given = qd_view_string(json_array_get(rows->row.choices, (size_t)index));
    for (size_t i = 0; i < given.size; i++)
        choice->characters += (given.bytes[i] & 0xC0) != 0x80;
    qd_text text = {0};
    qd_tokens whole = {0};
    if (rows->is_chat)
        qd_text_add(&text, given);
    else
        qd_row_join_choice(&text, &rows->row, index);
    before = rows->is_chat ? 0 : before;
    bool ok = qd_row_order_encode(rows, rows->index, &text, !rows->is_chat, &whole, err);
    if (whole.count > before && given.size)
        qd_tokens_add(&choice->tokens, whole.ids + before, whole.count - before);
    free(text.bytes);
    free(whole.ids);
    return ok;
}

/* `before` is the length of the prompt, before any cut. */
static bool read_choices(qd_prompt *prompt, qd_row_order *rows, size_t before, size_t limit,
                         qd_error *err) {
    size_t count = json_array_size(rows->row.choices);
    prompt->right_choice = rows->row.right_choice;
    if (count < 2 || count > MOST_CHOICES || !before)
        qd_error_set(err, QD_INVALID,
                     "\"choices\" must be a JSON list of 2 to %d strings, beside a prompt.",
                     MOST_CHOICES);
    else if (prompt->right_choice == QD_EITHER_CHOICE)
        qd_error_set(err, QD_INVALID,
                     "\"answer\" is %.60s, which could be either one choice's place or another's "
                     "text. Give the index as a number, in JSON.",
                     prompt->answer);
    else if (prompt->right_choice < 0)
        qd_error_set(err, QD_INVALID,
                     "\"answer\" is %.60s, but it must be the index of a choice, from 0 to %zu.",
                     prompt->answer, count - 1);
    else
        prompt->choices = QD_NEW(qd_prompt_choice, count);
    while (prompt->choices && (size_t)prompt->choice_count < count) {
        qd_prompt_choice *choice = &prompt->choices[prompt->choice_count];
        if (!read_choice(choice, rows, prompt->choice_count++, before, err))
            return false;
        if (!choice->tokens.count || choice->tokens.count > limit) {
            qd_error_set(err, QD_INVALID, "Choice %d has %zu tokens, but it must have 1 to %zu.",
                         prompt->choice_count - 1, choice->tokens.count, limit);
            return qd_corpus_blame(rows->from.corpus, rows->index, err);
        }
    }
    return prompt->choices || qd_corpus_blame(rows->from.corpus, rows->index, err);
}

/* White space at the end of a prompt goes with its choices, whose first tokens may take it in. */
static bool encode_prompt(qd_row_order *rows, bool has_choices, qd_tokens *tokens, qd_error *err) {
    if (!has_choices || rows->is_chat)
        return qd_row_order_encode_prompt(rows, tokens, err);
    qd_text trimmed = rows->row.prompt;
    trimmed.size = qd_view_trim_end(qd_text_view(&trimmed)).size;
    return qd_row_order_encode(rows, rows->index, &trimmed, true, tokens, err);
}

/* Makes the current row's prompt. *own is the length of the row's own before any cut, or 0. */
static bool read_prompt(qd_prompt *prompt, qd_row_order *rows, size_t text_length, size_t limit,
                        size_t *own, qd_error *err) {
    const qd_corpus_row *row = &rows->row;
    qd_tokens all = {0};
    bool has_choices = rows->from.scored && row->choices;
    bool ok = encode_prompt(rows, has_choices, &all, err);
    *own = all.count;
    if (*own > limit)
        cut_start(&all, limit, qd_tokenizer_first_token(rows->from.tokenizer));
    ok = ok && (*own || qd_row_order_encode_whole(rows, &all, err));
    *prompt = (qd_prompt){0};
    qd_tokens_add(&prompt->tokens, all.ids,
                  *own || all.count < text_length ? all.count : text_length);
    if (row->answer.size)
        prompt->answer = qd_format("%.*s", (int)row->answer.size, row->answer.bytes);
    free(all.ids);
    return ok && (!has_choices || read_choices(prompt, rows, *own, limit, err));
}

/* Adds the prompt to the set `seen`. Gives false if it was there. */
static bool is_new(json_t *seen, const qd_tokens *tokens) {
    size_t size = json_object_size(seen);
    json_object_set_new(seen, qd_hash(tokens->ids, tokens->count * sizeof *tokens->ids).hex,
                        json_true());
    return json_object_size(seen) > size;
}

bool qd_prompts_take(qd_prompts *prompts, qd_selection from, int32_t count, int32_t text_length,
                     int32_t limit, qd_error *err) {
    size_t wanted = (size_t)(text_length < limit ? text_length : limit);
    if (count > qd_corpus_size(from.corpus))
        count = qd_corpus_size(from.corpus);
    *prompts = (qd_prompts){.items = QD_NEW(qd_prompt, count)};
    qd_prompts spare = {.items = QD_NEW(qd_prompt, count)}; /* from rows of too little text */
    json_auto_t *seen = json_object();
    qd_row_order rows;
    bool ok = qd_row_order_open(&rows, from, err);
    for (int64_t passed = 0; ok && prompts->count < count && passed < (int64_t)PATIENCE * count;) {
        ok = qd_row_order_next(&rows, err);
        if (!ok || rows.index < 0)
            break;
        qd_prompt prompt;
        size_t own;
        ok = read_prompt(&prompt, &rows, wanted, (size_t)limit, &own, err);
        if (own && !prompt.choices && !is_new(seen, &prompt.tokens)) {
            free_prompt(&prompt);
            passed++;
            continue;
        }
        if (own > (size_t)limit) {
            prompts->cut++;
            prompts->tokens_cut += (int64_t)own - limit;
        }
        prompts->from_text += !own;
        bool is_short = !own && prompt.tokens.count < wanted;
        passed += is_short;
        qd_prompts *list = is_short ? &spare : prompts;
        if (prompt.tokens.count && list->count < count)
            list->items[list->count++] = prompt;
        else
            free_prompt(&prompt);
    }
    for (int32_t i = 0; i < spare.count && prompts->count < count; i++) {
        prompts->items[prompts->count++] = spare.items[i];
        spare.items[i] = (qd_prompt){0};
    }
    qd_prompts_free(&spare);
    qd_row_order_close(&rows);
    if (!ok)
        qd_prompts_free(prompts);
    return ok;
}

void qd_prompts_free(qd_prompts *prompts) {
    for (int32_t i = 0; i < prompts->count; i++)
        free_prompt(&prompts->items[i]);
    free(prompts->items);
    *prompts = (qd_prompts){0};
}
