#include "core/text/row_order.h"

#include "core/base/memory.h"
#include "core/base/warning.h"
#include "core/text/conversation_render.h"
#include "kernels/math/random.h"

bool qd_row_order_open(qd_row_order *rows, qd_selection from, qd_error *err) {
    int32_t size = qd_corpus_size(from.corpus);
    *rows = (qd_row_order){.from = from, .index = -1, .taken = QD_NEW(bool, size)};
    if (from.shuffle) {
        rows->order = QD_NEW(int32_t, size);
        qd_permute(rows->order, size, from.seed);
    }
    return from.part == QD_ALL_ROWS ||
           qd_split_find(&rows->split, from.corpus, from.by_whole_row, err);
}

void qd_row_order_close(qd_row_order *rows) {
    qd_row_free(&rows->row);
    qd_chat_free(rows->chat);
    free(rows->order);
    free(rows->taken);
}

static bool blame_chat(const qd_row_order *rows, qd_error *err) {
    if (err->code == QD_NOT_FOUND)
        err->code = QD_INVALID; /* the job's inputs exist, but do not go together */
    return qd_corpus_blame(rows->from.corpus, rows->index, err);
}

/* A conversation needs the template, unless the row has plain text to fall back on. */
static bool choose_form(qd_row_order *rows, qd_error *err) {
    const qd_corpus_row *row = &rows->row;
    rows->is_chat = qd_conversation_has_text(row->conversation.messages);
    if (!rows->is_chat || rows->chat)
        return true;
    if (!rows->lacks_template || !row->text.size) {
        rows->chat = qd_chat_open(rows->from.model_folder, err);
        if (rows->chat)
            return true;
        rows->lacks_template = err->code == QD_NOT_FOUND;
        if (!rows->lacks_template || !row->text.size)
            return blame_chat(rows, err);
    }
    qd_warning_add(rows->from.warnings,
                   "The checkpoint has no chat template, so rows are read as plain text, without "
                   "their messages, system prompt or history.");
    rows->is_chat = false;
    return true;
}

/* Reads a row, and hands it out if it belongs to the selection. */
static bool visit(qd_row_order *rows, int32_t index, qd_error *err) {
    if (!qd_corpus_read(rows->from.corpus, index, &rows->row, err))
        return false;
    qd_corpus_part part = rows->from.part;
    bool empty = qd_row_is_empty(&rows->row);
    if (!empty && part != QD_ALL_ROWS &&
        qd_split_holds_out(rows->split, &rows->row) != (part == QD_HELD_OUT_ROWS))
        return true;
    rows->empty_rows += empty;
    if (!empty) {
        rows->taken[index] = true;
        rows->index = index;
    }
    if (!choose_form(rows, err))
        return false;
    qd_row_warn_unread(&rows->row, rows->is_chat, rows->from.warnings);
    return true;
}

bool qd_row_order_next(qd_row_order *rows, qd_error *err) {
    int32_t size = qd_corpus_size(rows->from.corpus);
    for (rows->index = -1; rows->index < 0 && rows->position < size; rows->position++) {
        int32_t index = rows->order ? rows->order[rows->position] : rows->position;
        if (!rows->taken[index] && !visit(rows, index, err))
            return false;
    }
    return true;
}

bool qd_row_order_follow(qd_row_order *rows, qd_error *err) {
    int32_t size = qd_corpus_size(rows->from.corpus);
    int32_t index = rows->index + 1;
    for (rows->index = -1; rows->index < 0 && index < size && !rows->taken[index]; index++)
        if (!visit(rows, index, err))
            return false;
    return true;
}

bool qd_row_order_encode(const qd_row_order *rows, int32_t index, const qd_text *text,
                         bool starts_sequence, qd_tokens *tokens, qd_error *err) {
    const qd_selection *from = &rows->from;
    size_t start = tokens->count;
    if (!text->size)
        qd_tokens_add(tokens, rows->row.ids.ids, rows->row.ids.count);
    else if (!qd_tokenizer_encode(from->tokenizer, text->bytes, text->size, starts_sequence, tokens,
                                  err))
        return qd_corpus_blame(from->corpus, index, err);
    size_t count = tokens->count - start;
    if (!count && qd_view_trim(qd_text_view(text)).size)
        qd_error_set(err, QD_INVALID,
                     "The tokenizer has no token for any of its text. Remove the row, or use text "
                     "in a script that the model knows.");
    else if (!count || qd_tokenizer_check_ids(from->tokenizer, tokens->ids + start, count,
                                              from->vocabulary, err))
        return true;
    return qd_corpus_blame(from->corpus, index, err);
}

/* The template writes the special tokens that the model wants, so none is added. */
static bool encode_chat(qd_row_order *rows, json_t *messages, bool generation_prompt,
                        qd_tokens *tokens, qd_error *err) {
    qd_conversation conversation = rows->row.conversation;
    conversation.messages = messages;
    qd_text text = {0};
    bool ok = qd_conversation_render(rows->chat, conversation, generation_prompt, &text,
                                     rows->from.warnings, err);
    ok = ok ? qd_row_order_encode(rows, rows->index, &text, false, tokens, err)
            : blame_chat(rows, err);
    free(text.bytes);
    return ok;
}

bool qd_row_order_encode_whole(qd_row_order *rows, qd_tokens *tokens, qd_error *err) {
    if (rows->is_chat)
        return encode_chat(rows, rows->row.conversation.messages, false, tokens, err);
    return qd_row_order_encode(rows, rows->index, &rows->row.text, true, tokens, err);
}

bool qd_row_order_encode_prompt(qd_row_order *rows, qd_tokens *tokens, qd_error *err) {
    if (!rows->is_chat)
        return !rows->row.prompt.size ||
               qd_row_order_encode(rows, rows->index, &rows->row.prompt, true, tokens, err);
    json_auto_t *messages = qd_conversation_prompt(rows->row.conversation.messages);
    return !json_array_size(messages) || encode_chat(rows, messages, true, tokens, err);
}
