/* One row of a corpus, from a line of text or a JSON value. */
#pragma once

#include "core/base/error.h"
#include "core/text/tokens.h"
#include "core/text/view.h"

/* Start it zeroed. Reading into it again reuses its memory. */
typedef struct {
    qd_text text;   /* all of the row; empty for ids and for a conversation */
    qd_text prompt; /* empty if it has none of its own */
    qd_text answer; /* the final answer; empty if it has none */
    qd_tokens ids;
    json_t *messages, *tools; /* NULL unless it is a conversation */
    const char *fuller_field; /* a `field` that would read more of the row than its prompt */
} qd_row;

void qd_row_read_text(qd_row *row, qd_view line);
/* `field` is NULL for the usual names, one name, or a prompt's and a reply's with a comma. */
bool qd_row_read_json(qd_row *row, qd_view json, const char *field, qd_error *err);
/* Such a row, {"text": ""} for one, counts as a blank line. */
bool qd_row_is_empty(const qd_row *row);
/* Depends on the row's text, ids or messages, and not on how the file spells them. */
uint64_t qd_row_hash(const qd_row *row);
void qd_row_free(qd_row *row);

/* A name without the blanks around it, in lower case. The caller frees it. */
char *qd_row_fold_name(qd_view name);
/* Whether a column of that name can give a row its text. */
bool qd_row_reads(qd_view name, const char *field);
/* The same, or anything else, such as its answer. */
bool qd_row_uses(qd_view name, const char *field);
