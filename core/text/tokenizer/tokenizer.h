/* A checkpoint's BPE tokenizer. One tokenizer serves one thread at a time. */
#pragma once

#include "core/base/json.h"
#include "core/text/tokenizer/tokens.h"

typedef struct qd_tokenizer qd_tokenizer;

/* Reads tokenizer.json, or else vocab.json with merges.txt, from a Hugging Face folder. A setting
 * that would change the ids and is not implemented is refused by name. */
qd_tokenizer *qd_tokenizer_open(const char *folder, qd_error *err);
/* From what qd_tokenizer_files_load gave. */
qd_tokenizer *qd_tokenizer_new(const json_t *spec, qd_error *err);
void qd_tokenizer_free(qd_tokenizer *tokenizer);

/* One more than the highest id. */
int32_t qd_tokenizer_size(const qd_tokenizer *tokenizer);

/* The token that goes in front of a sequence, such as Llama's BOS; -1: none. */
int32_t qd_tokenizer_first_token(const qd_tokenizer *tokenizer);

/* Whether it belongs to an embedding of `vocabulary` rows. Added tokens may lie past that, as a pad
 * token often does; a sentence in `warnings`, which may be NULL, then says so. */
bool qd_tokenizer_check_fit(const qd_tokenizer *tokenizer, int32_t vocabulary, json_t *warnings,
                            qd_error *err);
/* Refuses an id that has no row in the embedding. */
bool qd_tokenizer_check_ids(const qd_tokenizer *tokenizer, const int32_t *ids, size_t count,
                            int32_t vocabulary, qd_error *err);

/* Appends the ids of UTF-8 text. `starts_sequence` also adds that first token, unless the text
 * already begins with it. */
bool qd_tokenizer_encode(qd_tokenizer *tokenizer, const char *text, size_t size,
                         bool starts_sequence, qd_tokens *tokens, qd_error *err);

/* Valid UTF-8, without special tokens or ids that have no token. The text may hold NUL, so its
 * length goes to *size. The caller frees it. */
char *qd_tokenizer_decode(const qd_tokenizer *tokenizer, const int32_t *ids, size_t count,
                          size_t *size);
