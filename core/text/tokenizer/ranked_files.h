/* Tokenizer files that rank their tokens and list no merges. Each reader gives the form of
 * tokenizer.json, with a merge for every way to cut a token into two others. */
#pragma once

#include "core/base/json.h"
#include "core/base/view.h"

/* SentencePiece's tokenizer.model. */
json_t *qd_sentencepiece_spec(qd_view file, qd_error *err);
/* Mistral's tekken.json. */
json_t *qd_tiktoken_spec(qd_view file, const char *pattern, qd_error *err);
json_t *qd_tekken_spec(const json_t *file, qd_error *err);
