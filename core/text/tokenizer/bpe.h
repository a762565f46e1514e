/* The "model" of tokenizer.json: a vocabulary, and byte-pair merges in order of rank. */
#pragma once

#include "core/base/error.h"
#include "core/base/view.h"
#include "core/text/tokenizer/tokens.h"

typedef struct qd_bpe qd_bpe;

qd_bpe *qd_bpe_new(json_t *spec, bool byte_level, qd_error *err);
void qd_bpe_free(qd_bpe *bpe);

/* How a byte-level vocabulary spells these bytes, as a JSON string. */
json_t *qd_byte_level_name(qd_view bytes);

/* One more than the highest id. */
int32_t qd_bpe_size(const qd_bpe *bpe);
/* The bytes that an id stands for, which may be part of a character. Empty for an unknown id. */
qd_view qd_bpe_bytes(const qd_bpe *bpe, int32_t id);

/* Appends the ids of one word of valid UTF-8, in O(n log n) time. */
void qd_bpe_encode(qd_bpe *bpe, qd_view word, qd_tokens *tokens);
