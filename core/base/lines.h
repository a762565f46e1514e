/* One pass over the lines of a mapped file, which leaves little of it in memory. */
#pragma once

#include "core/base/error.h"
#include "core/base/view.h"

enum { QD_MAX_ROW_BYTES = 8 << 20 };

typedef struct {
    qd_view rest;
    qd_view raw;  /* without its byte-order mark and ending; only a part, if it is over the limit */
    qd_view line; /* and without trailing blanks */
    int64_t number;
    const char *resident;
} qd_lines;

qd_lines qd_lines_of(qd_view file);
/* Lines end in LF, CRLF or CR. qd_lines_next passes over blank ones. */
bool qd_lines_next_raw(qd_lines *in);
bool qd_lines_next(qd_lines *in);
/* Moves on by `size` bytes, counting the lines that end in them. */
void qd_lines_skip(qd_lines *in, size_t size);

/* Refuses a line that is too long, or not UTF-8 text. */
bool qd_line_check(qd_view line, qd_error *err);
bool qd_row_check_size(size_t size, qd_error *err);
/* Puts the line in front of the error's message. Gives false. */
bool qd_line_blame(int64_t number, qd_error *err);
