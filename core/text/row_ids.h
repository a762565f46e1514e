/* Rows that are already tokenized. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"
#include "core/text/tokenizer/tokens.h"

/* Reads the ids in the field `key` of `object`, without those that its attention mask hides.
 * *prompt_ids gets how many of them its labels mark as the prompt. */
bool qd_row_read_ids(qd_tokens *tokens, size_t *prompt_ids, const json_t *object, const char *key,
                     qd_error *err);
