/* The model-written text that is part of the program, as tokens for one model. builtin/README.md
 * describes it. */
#pragma once

#include "core/text/tokenizer/tokenizer.h"

typedef enum { QD_CALIBRATION_TEXT, QD_EVALUATION_TEXT } qd_builtin_part;

typedef struct {
    qd_tokens tokens; /* all of it, as the start of a sequence and of any length; at least two */
    /* Of a conversation for calibration: what the model is given for each turn of the assistant. */
    qd_tokens *prompts;
    int32_t prompt_count;
} qd_passage;

typedef struct {
    char *name;           /* such as "code" */
    qd_passage *passages; /* in the file's order; at least one */
    int32_t count;
} qd_text_kind;

typedef struct {
    qd_text_kind *kinds;
    int32_t count;
} qd_builtin;

/* Conversations go through the template in `model_folder`, or are plain text where there is none
 * that takes them. This cannot fail: it leaves out ids from `vocabulary` up, and the passages and
 * kinds that the tokenizer cannot spell, which may be all. */
qd_builtin qd_builtin_read(qd_builtin_part part, qd_tokenizer *tokenizer, int32_t vocabulary,
                           const char *model_folder);
void qd_builtin_free(qd_builtin *text);

/* How many kinds there are at most, for planning. */
int32_t qd_builtin_kinds(qd_builtin_part part);
