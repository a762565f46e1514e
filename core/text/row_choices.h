/* Rows of multiple choice: a prompt, a list of "choices", and an "answer" that picks one. */
#pragma once

#include "core/text/row.h"

/* Takes the choices of a row whose prompt and answer have been read, if it has all three. */
void qd_row_read_choices(qd_corpus_row *row, const json_t *fields);
/* The index that the answer is, or else that of the choice that it spells or is the letter of. -1
 * if it is none of those. */
int32_t qd_row_right_choice(const qd_corpus_row *row);
/* Adds the prompt and a choice, with a space between them unless either has white space there. */
void qd_row_join_choice(qd_text *text, const qd_corpus_row *row, int32_t index);
