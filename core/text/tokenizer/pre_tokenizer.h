/* The "pre_tokenizer" of tokenizer.json, which cuts text into words that no merge may cross. */
#pragma once

#include "core/text/tokenizer/bpe.h"

typedef struct qd_pre_tokenizer qd_pre_tokenizer;

qd_pre_tokenizer *qd_pre_tokenizer_new(json_t *spec, qd_error *err);
void qd_pre_tokenizer_free(qd_pre_tokenizer *pre);

/* Whether the vocabulary spells bytes, and not characters. */
bool qd_pre_tokenizer_is_byte_level(const qd_pre_tokenizer *pre);
/* Whether it puts a metaspace in front of a text. */
bool qd_pre_tokenizer_prepends(const qd_pre_tokenizer *pre);

/* Appends each word's ids. `first` says that nothing precedes `text`, not even an added token. */
bool qd_pre_tokenizer_encode(qd_pre_tokenizer *pre, qd_view text, bool first, qd_bpe *bpe,
                             qd_tokens *tokens, qd_error *err);
