/* One row of a corpus, from a line of text or a JSON value. */
#pragma once

#include "core/text/conversation.h"
#include "core/text/tokenizer/tokens.h"

/* Start it zeroed. Reading into it again reuses its memory. */
enum { QD_NO_CHOICE = -1, QD_EITHER_CHOICE = -2 }; /* in place of a row's right choice */

typedef struct {
    /* All of the row. Beside a conversation, it is what a model with no chat template gets. */
    qd_text text;
    qd_text prompt;  /* empty if it has none of its own */
    qd_text answer;  /* the final answer; empty if it has none */
    json_t *choices; /* a list of strings that the answer picks from, or NULL */
    int32_t right_choice;
    qd_tokens ids;
    size_t prompt_ids;            /* how many of those its labels mark as the prompt */
    qd_conversation conversation; /* its messages are NULL unless it is one */
    json_t *passage;              /* the string that its prompt asks about, or NULL */
    json_t *unread;               /* the fields that were passed over, unless the user chose */
} qd_corpus_row;

void qd_row_read_text(qd_corpus_row *row, qd_view line);
/* `field` is NULL for the usual names, one name, or a prompt's and a reply's with a comma. */
bool qd_row_read_json(qd_corpus_row *row, qd_view json, const char *field, qd_error *err);
/* Takes the choices of a row whose prompt and answer have been read, if it has all three. The
 * answer is a choice's index, its letter or its text. */
void qd_row_read_choices(qd_corpus_row *row, const json_t *fields);
/* Adds the prompt and a choice, with a space between them unless either has white space there. */
void qd_row_join_choice(qd_text *text, const qd_corpus_row *row, int32_t index);
/* Such a row, {"text": ""} for one, counts as a blank line. */
bool qd_row_is_empty(const qd_corpus_row *row);
/* Names the unread fields that hold text which the rest of the row does not repeat. `as_chat`
 * says that its conversation is used, and not its text. */
void qd_row_warn_unread(const qd_corpus_row *row, bool as_chat, json_t *warnings);
void qd_row_free(qd_corpus_row *row);
