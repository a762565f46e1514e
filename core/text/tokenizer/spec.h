/* What the readers of tokenizer.json's form share. */
#pragma once

#include <stdint.h>

#include "core/base/json.h"

enum { QD_MAX_TOKEN_ID = 1 << 22 };

/* -1 unless `number` is a whole number that a vocabulary can reach. */
int32_t qd_token_id(const json_t *number);

/* A special token's text. Configs give it bare, or as an object. */
const char *qd_token_text(const json_t *token);

/* A stage's steps as a new array, with each "Sequence" opened through its member `list`. */
json_t *qd_tokenizer_steps(json_t *stage, const char *list);

/* Refuses the `kind` of setting, such as "normalizer", called `name`. Gives false. */
bool qd_tokenizer_refuse(qd_error *err, const char *kind, const char *name);

/* Kimi's own spelling intersects classes, where this looks ahead. */
#define QD_KIMI_UPPER "(?:(?!\\p{Han})[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}])"
#define QD_KIMI_LOWER "(?:(?!\\p{Han})[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}])"
#define QD_KIMI_WORD(upper, lower)                                                                 \
    "[^\\r\\n\\p{L}\\p{N}]?" QD_KIMI_UPPER upper QD_KIMI_LOWER lower                               \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
#define QD_KIMI_PATTERN                                                                            \
    "\\p{Han}+|" QD_KIMI_WORD("*", "+") QD_KIMI_WORD(                                              \
        "+", "*") "\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define QD_QWEN2_PATTERN                                                                           \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+"      \
    "[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* What stands for a space in a vocabulary that is not byte-level. */
#define QD_METASPACE "\u2581"
