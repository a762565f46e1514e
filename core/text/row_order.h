/* Hands out the rows of a selection, each at most once. Rows are read only as they are needed. */
#pragma once

#include "core/text/held_out.h"
#include "core/text/selection.h"
#include "core/text/template/chat.h"

typedef struct {
    qd_selection from;
    qd_corpus_row row;  /* the one that was handed out last */
    int32_t index;      /* its place in the corpus; -1 when there was none to hand out */
    bool is_chat;       /* it goes through the chat template */
    int64_t empty_rows; /* passed over so far */

    int32_t *order; /* NULL: the file's */
    int32_t position;
    bool *taken;
    qd_split split;
    qd_chat *chat;
    bool lacks_template;
} qd_row_order;

/* Close it whether or not this succeeds. */
bool qd_row_order_open(qd_row_order *rows, qd_selection from, qd_error *err);
void qd_row_order_close(qd_row_order *rows);

/* Moves to the next row in the selection's order. */
bool qd_row_order_next(qd_row_order *rows, qd_error *err);
/* Moves to the row that follows this one in the file, unless that was handed out before. */
bool qd_row_order_follow(qd_row_order *rows, qd_error *err);

/* Appends the ids of `text`, which came from row `index`, or else this row's own ids if `text` is
 * empty. Refuses an id that the model lacks. */
bool qd_row_order_encode(const qd_row_order *rows, int32_t index, const qd_text *text,
                         bool starts_sequence, qd_tokens *tokens, qd_error *err);
/* Appends all of this row, as the start of a sequence. */
bool qd_row_order_encode_whole(qd_row_order *rows, qd_tokens *tokens, qd_error *err);
/* Appends this row's own prompt, or nothing if it has none. */
bool qd_row_order_encode_prompt(qd_row_order *rows, qd_tokens *tokens, qd_error *err);
