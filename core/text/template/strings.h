/* Python's string operations, on valid UTF-8. Positions count characters. */
#pragma once

#include "core/text/template/sandbox.h"

typedef enum { QD_LEFT = 1, QD_RIGHT = 2, QD_BOTH_SIDES = 3 } qd_sides;
typedef enum { QD_LOWER_CASE, QD_UPPER_CASE, QD_CAPITALIZED } qd_letter_case;

static inline bool qd_string_equal(qd_view a, qd_view b) {
    return a.size == b.size && qd_view_starts(a, b);
}

static inline bool qd_string_is(qd_view text, const char *word) {
    return qd_string_equal(text, qd_view_of(word));
}

/* Where `word` stands among `words`, which single spaces part; -1 if it is not there. */
int qd_string_among(qd_view word, const char *words);

/* Takes the first character off *rest, which is not empty. */
int32_t qd_string_take(qd_view *rest);
void qd_string_add_character(qd_sandbox *box, qd_text *text, int32_t point);
bool qd_character_is_space(int32_t point);

int64_t qd_string_length(qd_sandbox *box, qd_view text);
/* The byte where a character starts, or the size if there are not that many. */
size_t qd_string_offset(qd_sandbox *box, qd_view text, int64_t position);
/* The byte where `part` first starts; -1: nowhere. */
int64_t qd_string_find(qd_sandbox *box, qd_view text, qd_view part);

/* `characters` is NULL for white space. */
qd_view qd_string_strip(qd_sandbox *box, qd_view text, const qd_view *characters, qd_sides sides);
/* A negative `count` replaces all. */
qd_view qd_string_replace(qd_sandbox *box, qd_view text, qd_view old, qd_view replacement,
                          int64_t count);
qd_view qd_string_recase(qd_sandbox *box, qd_view text, qd_letter_case to);
/* Takes a line off *rest as splitlines does, and drops its ending. */
qd_view qd_string_take_line(qd_sandbox *box, qd_view *rest);
