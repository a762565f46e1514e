/* Samples are filled from passages. A passage is one document, or a run of neighbouring lines of
 * text, tokenized as a whole so that the joins get the ids that the model saw in training.
 *
 * In the file's order, what does not fit a sample starts the next. When shuffled, it waits until
 * the rows run out, so each sample starts at a new place and no long row crowds out the others. */
#include "core/text/samples.h"

#include "core/base/memory.h"
#include "core/text/row_order.h"

enum {
    MAX_RUN_BYTES = 64 << 20,
    RUN_MARGIN = 8, /* a run's last few tokens could differ if it went on */
};

typedef struct {
    qd_tokens tokens;
    size_t used;
    bool verbatim; /* the corpus or the chat template gave these ids, so nothing is added to them */
    bool in_row;   /* its used tokens end within a row */
    bool row_was_cut; /* that row has been counted as split */
    size_t row_rest;  /* the tokens of that row that are still unused */
} passage;

typedef struct {
    qd_row_order rows;
    passage current;
    passage *waiting;
    size_t waiting_count, waiting_capacity, waiting_next, waiting_tokens;
    size_t length, wanted; /* tokens in one sample, and in all */
    qd_tokens out;
    int64_t rows_used, rows_split, rows_cut, tokens_cut;
} packer;

static bool read_document(packer *pack, qd_error *err) {
    qd_row_order *rows = &pack->rows;
    qd_tokens *tokens = &pack->current.tokens;
    if (!qd_row_order_encode_whole(rows, tokens, err))
        return false;
    int32_t end = rows->from.end_token;
    pack->current.verbatim = rows->row.ids.count || rows->is_chat;
    if (!pack->current.verbatim && end >= 0 && tokens->count &&
        tokens->ids[tokens->count - 1] != end)
        qd_tokens_add(tokens, &end, 1);
    return true;
}

/* Joins the lines from this one on until they make `needed` tokens, or no neighbour is left. */
static bool read_run(packer *pack, size_t needed, qd_error *err) {
    qd_row_order *rows = &pack->rows;
    qd_tokens *tokens = &pack->current.tokens;
    int32_t first = rows->index;
    qd_text run = {0};
    qd_text_add(&run, qd_text_view(&rows->row.text));
    bool ok = true;
    for (size_t bytes = 3 * needed; ok; bytes = run.size + run.size / 2 + 1) {
        while (ok && rows->index >= 0 && run.size < bytes && run.size < MAX_RUN_BYTES) {
            ok = qd_row_order_follow(rows, err);
            if (rows->index >= 0) {
                qd_text_add(&run, QD_VIEW("\n\n"));
                qd_text_add(&run, qd_text_view(&rows->row.text));
            }
        }
        qd_text closed = run;
        if (rows->from.shuffle || rows->index >= 0) { /* another passage may follow */
            qd_text_add(&closed, QD_VIEW("\n\n"));
            run = (qd_text){closed.bytes, run.size, closed.capacity};
        }
        tokens->count = 0;
        ok = ok && qd_row_order_encode(rows, first, &closed, false, tokens, err);
        if (tokens->count >= needed + RUN_MARGIN || rows->index < 0 || run.size >= MAX_RUN_BYTES)
            break;
    }
    free(run.bytes);
    return ok;
}

static size_t unused(const passage *from) {
    return from->tokens.count - from->used;
}

/* Leaves the current passage empty only when the corpus is used up. */
static bool refill(packer *pack, qd_error *err) {
    while (!unused(&pack->current)) {
        free(pack->current.tokens.ids);
        pack->current = (passage){0};
        if (!qd_row_order_next(&pack->rows, err))
            return false;
        if (pack->rows.index < 0) {
            if (pack->waiting_next < pack->waiting_count)
                pack->current = pack->waiting[pack->waiting_next++];
            return true;
        }
        size_t needed = pack->rows.from.shuffle ? pack->length - pack->out.count % pack->length
                                                : pack->wanted - pack->out.count;
        if (!(qd_corpus_is_text(pack->rows.from.corpus) ? read_run(pack, needed, err)
                                                        : read_document(pack, err)))
            return false;
    }
    return true;
}

/* Sets the rest of the current passage aside, keeping no more than could ever be needed. */
static void postpone(packer *pack) {
    if (pack->waiting_tokens < pack->wanted) {
        pack->waiting = qd_grow(pack->waiting, &pack->waiting_capacity, pack->waiting_count + 1,
                                sizeof(passage));
        pack->waiting[pack->waiting_count++] = pack->current;
        pack->waiting_tokens += unused(&pack->current);
    } else {
        free(pack->current.tokens.ids);
    }
    pack->current = (passage){0};
}

static void enter_row(packer *pack) {
    if (pack->current.in_row)
        return;
    pack->current.in_row = true;
    pack->current.row_was_cut = false;
    pack->rows_used++;
}

/* How many of the passage's tokens from `start` on belong to the same row. */
static size_t row_rest(const packer *pack, size_t start) {
    const qd_tokens *tokens = &pack->current.tokens;
    if (!qd_corpus_is_text(pack->rows.from.corpus))
        return tokens->count - start;
    size_t end = start;
    for (size_t size; end < tokens->count; end++) {
        QD_AUTOFREE char *text =
            qd_tokenizer_decode(pack->rows.from.tokenizer, tokens->ids + end, 1, &size);
        if (memchr(text, '\n', size))
            return end - start + (text[0] != '\n');
    }
    return end - start;
}

/* Counts the rows that the next `count` tokens begin, and the one that they leave unfinished. A
 * line of text holds no newline, so those mark the joins in a run. */
static void count_rows(packer *pack, size_t count) {
    passage *from = &pack->current;
    if (qd_corpus_is_text(pack->rows.from.corpus)) {
        const qd_tokenizer *tokenizer = pack->rows.from.tokenizer;
        const int32_t *ids = from->tokens.ids + from->used;
        size_t size;
        QD_AUTOFREE char *text = qd_tokenizer_decode(tokenizer, ids, count, &size);
        for (size_t i = 0; i < size; i++)
            if (text[i] == '\n')
                from->in_row = false;
            else if (text[i] != ' ')
                enter_row(pack);
    } else {
        enter_row(pack);
    }
    size_t rest = !from->in_row            ? 0
                  : from->row_rest > count ? from->row_rest - count
                                           : row_rest(pack, from->used + count);
    pack->rows_cut += (rest > 0) - (from->row_rest > 0);
    pack->tokens_cut += (int64_t)rest - (int64_t)from->row_rest;
    from->row_rest = rest;
    if (rest && !from->row_was_cut) {
        from->row_was_cut = true;
        pack->rows_split++;
    }
}

/* Adds one sample to pack->out, or as much of one as the corpus still holds. */
static bool fill_sample(packer *pack, qd_error *err) {
    int32_t first_token = qd_tokenizer_first_token(pack->rows.from.tokenizer);
    size_t start = pack->out.count;
    size_t end = start + pack->length;
    passage *from = &pack->current;
    while (pack->out.count < end) {
        if (!refill(pack, err))
            return false;
        if (!unused(from))
            return true;
        const int32_t *ids = from->tokens.ids + from->used;
        if (pack->out.count == start && first_token >= 0 && !from->verbatim &&
            ids[0] != first_token && pack->length > 1)
            qd_tokens_add(&pack->out, &first_token, 1);
        size_t count = end - pack->out.count < unused(from) ? end - pack->out.count : unused(from);
        qd_tokens_add(&pack->out, ids, count);
        count_rows(pack, count);
        from->used += count;
    }
    if (pack->rows.from.shuffle && !pack->waiting_next && unused(from))
        postpone(pack);
    return true;
}

bool qd_samples_pack(qd_samples *samples, qd_selection from, int32_t count, int32_t length,
                     qd_error *err) {
    packer pack = {.length = (size_t)length, .wanted = (size_t)count * (size_t)length};
    *samples = (qd_samples){.length = length};
    bool ok = qd_row_order_open(&pack.rows, from, err);
    while (ok && samples->count < count) {
        ok = fill_sample(&pack, err);
        size_t filled = pack.out.count - (size_t)samples->count * pack.length;
        if (!filled || (filled < pack.length && samples->count)) {
            samples->rows_dropped = pack.rows_used - samples->rows_used;
            if (samples->rows_dropped)
                samples->tokens_dropped = (int64_t)filled - (samples->tokens_cut - pack.tokens_cut);
            break;
        }
        *samples = (qd_samples){NULL,           samples->count + 1, (int32_t)filled,
                                pack.rows_used, pack.rows_split,    pack.rows_cut,
                                pack.tokens_cut};
        if (filled < pack.length)
            break;
    }
    while (pack.waiting_next < pack.waiting_count)
        free(pack.waiting[pack.waiting_next++].tokens.ids);
    free(pack.waiting);
    free(pack.current.tokens.ids);
    qd_row_order_close(&pack.rows);
    if (ok) {
        samples->ids = pack.out.ids;
        samples->rows_dropped += pack.rows.empty_rows;
    } else {
        free(pack.out.ids);
        *samples = (qd_samples){0};
    }
    return ok;
}
