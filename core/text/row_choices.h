/* Rows of multiple choice: a prompt, a list of "choices", and an "answer" that picks one. */
#pragma once

#include "core/text/row.h"

enum { QD_NO_CHOICE = -1, QD_EITHER_CHOICE = -2 }; /* in place of a row's right choice */

/* Takes the choices of a row whose prompt and answer have been read, if it has all three. The
 * answer is a choice's index, its letter or its text. */
void qd_row_read_choices(qd_corpus_row *row, const json_t *fields);
/* Adds the prompt and a choice, with a space between them unless either has white space there. */
void qd_row_join_choice(qd_text *text, const qd_corpus_row *row, int32_t index);
