/* One row of a corpus, from one line of its file. */
#pragma once

#include "core/base/error.h"
#include "core/text/tokens.h"
#include "core/text/view.h"

enum { QD_MAX_LINE_BYTES = 8 << 20 };

/* Start it zeroed. Reading into it again reuses its memory. */
typedef struct {
    qd_text text;   /* all of the row; empty for a row of ids */
    qd_text prompt; /* empty if it has none of its own */
    qd_text answer; /* the final answer; empty if it has none */
    qd_tokens ids;
} qd_row;

/* Takes the next line off *rest, without its byte-order mark, trailing blanks and ending (LF, CRLF
 * or CR). It stops looking soon after QD_MAX_LINE_BYTES, so a longer result is only a part. */
qd_view qd_line_take(qd_view *rest);

bool qd_row_read(qd_row *row, qd_view line, bool is_json, qd_error *err);
/* Such a row, {"text": ""} for one, counts as a blank line. */
bool qd_row_is_empty(const qd_row *row);
/* Depends on the row's text or ids, and not on how the file spells them. */
uint64_t qd_row_hash(const qd_row *row);
void qd_row_free(qd_row *row);
