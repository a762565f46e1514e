#include "core/text/row_order.h"

#include "core/base/memory.h"
#include "core/text/conversation.h"
#include "kernels/math/random.h"

/* The lowest tenth of all hashes is held out. Reading stops once both parts have a row; a corpus
 * too small for that holds out its lowest hash, unless that is its only one. */
static bool part_rows(qd_row_order *rows, qd_error *err) {
    const uint64_t tenth = UINT64_MAX / 10;
    uint64_t lowest = UINT64_MAX;
    uint64_t highest = 0;
    rows->held_out_below = tenth;
    for (int32_t i = 0; i < qd_corpus_size(rows->from.corpus); i++) {
        if (!qd_corpus_read(rows->from.corpus, i, &rows->row, err))
            return false;
        if (qd_row_is_empty(&rows->row))
            continue;
        uint64_t hash = qd_row_hash(&rows->row);
        lowest = hash < lowest ? hash : lowest;
        highest = hash > highest ? hash : highest;
        if (lowest < tenth && highest >= tenth)
            return true;
    }
    rows->held_out_below = lowest < highest ? lowest + 1 : 0;
    return true;
}

bool qd_row_order_open(qd_row_order *rows, qd_selection from, qd_error *err) {
    int32_t size = qd_corpus_size(from.corpus);
    *rows = (qd_row_order){.from = from, .index = -1, .taken = QD_NEW(bool, size)};
    if (from.shuffle) {
        rows->order = QD_NEW(int32_t, size);
        qd_permute(rows->order, size, from.seed);
    }
    return from.part == QD_ALL_ROWS || part_rows(rows, err);
}

void qd_row_order_close(qd_row_order *rows) {
    qd_row_free(&rows->row);
    qd_chat_free(rows->chat);
    free(rows->order);
    free(rows->taken);
}

/* Reads a row, and hands it out if it belongs to the selection. */
static bool visit(qd_row_order *rows, int32_t index, qd_error *err) {
    if (!qd_corpus_read(rows->from.corpus, index, &rows->row, err))
        return false;
    qd_part part = rows->from.part;
    rows->empty_rows += qd_row_is_empty(&rows->row);
    if (qd_row_is_empty(&rows->row) ||
        (part != QD_ALL_ROWS &&
         (qd_row_hash(&rows->row) < rows->held_out_below) != (part == QD_HELD_OUT_ROWS)))
        return true;
    rows->taken[index] = true;
    rows->index = index;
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
    for (size_t i = start; i < tokens->count; i++)
        if (tokens->ids[i] >= from->vocabulary) {
            qd_error_set(err, QD_INVALID,
                         "Token id %d is outside the model's vocabulary of %d. Use this model's "
                         "own tokenizer.",
                         tokens->ids[i], from->vocabulary);
            return qd_corpus_blame(from->corpus, index, err);
        }
    return true;
}

/* The template writes the special tokens that the model wants, so none is added. */
static bool encode_chat(qd_row_order *rows, const json_t *messages, bool generation_prompt,
                        qd_tokens *tokens, qd_error *err) {
    if (!rows->chat)
        rows->chat = qd_chat_open(rows->from.model_folder, err);
    qd_text text = {0};
    bool ok = rows->chat &&
              qd_chat_render(rows->chat, messages, rows->row.tools, generation_prompt, &text, err);
    if (!ok && err->code == QD_NOT_FOUND)
        err->code = QD_INVALID; /* the job's inputs exist, but do not go together */
    ok = ok ? qd_row_order_encode(rows, rows->index, &text, false, tokens, err)
            : qd_corpus_blame(rows->from.corpus, rows->index, err);
    free(text.bytes);
    return ok;
}

bool qd_row_order_encode_whole(qd_row_order *rows, qd_tokens *tokens, qd_error *err) {
    if (rows->row.messages)
        return encode_chat(rows, rows->row.messages, false, tokens, err);
    return qd_row_order_encode(rows, rows->index, &rows->row.text, true, tokens, err);
}

bool qd_row_order_encode_prompt(qd_row_order *rows, qd_tokens *tokens, qd_error *err) {
    if (rows->row.prompt.size)
        return qd_row_order_encode(rows, rows->index, &rows->row.prompt, true, tokens, err);
    json_auto_t *messages = qd_conversation_prompt(rows->row.messages);
    return !json_array_size(messages) || encode_chat(rows, messages, true, tokens, err);
}
