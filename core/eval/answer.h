/* Marks generated text against a row's answer. */
#pragma once

#include <stdbool.h>

/* The text's final answer is the rest of the line after its first "####", or else its last number.
 * Numbers compare by value, so "$1,200.0" equals "1200". */
bool qd_answer_matches(const char *text, const char *answer);
