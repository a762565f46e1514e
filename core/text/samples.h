/* Turns a corpus's rows into what jobs run on: packed samples and prompts. Only the rows that are
 * taken are tokenized. A corpus that is too small gives fewer than were asked for, even none. */
#pragma once

#include "core/text/selection.h"

typedef struct {
    int32_t *ids; /* count x length, with no padding */
    int32_t count, length;
    int64_t rows_used, rows_split; /* rows_split: those that did not fit one sample whole */
    int64_t rows_cut, tokens_cut; /* rows whose end is in no sample, and the tokens of those ends */
    /* Rows that were read and gave nothing: empty, or left over after the last whole sample. */
    int64_t rows_dropped, tokens_dropped;
} qd_samples;

/* Packs short rows and splits long ones, using no token twice. Where all the rows together fill
 * less than one sample, gives one shorter sample. The caller frees `ids`. */
bool qd_samples_pack(qd_samples *samples, qd_selection from, int32_t count, int32_t length,
                     qd_error *err);

typedef struct {
    qd_tokens tokens; /* that follow the prompt's; never empty */
    int32_t characters;
} qd_prompt_choice;

typedef struct {
    qd_tokens tokens; /* never empty */
    char *answer;     /* the row's `answer`, or NULL */
    /* Only where the selection is scored, and the row is of multiple choice. */
    qd_prompt_choice *choices;
    int32_t choice_count, right_choice;
} qd_prompt;

typedef struct {
    qd_prompt *items;
    int32_t count;
    int32_t cut;        /* rows whose own prompt was over `limit`, and lost its start */
    int64_t tokens_cut; /* what those lost */
    int32_t from_text;  /* rows that had no prompt of their own */
} qd_prompts;

/* One prompt per row: the row's own, of at most `limit` tokens, or else the first `text_length`
 * tokens of its text. Rows that share a prompt of their own give it once, unless they have choices.
 */
bool qd_prompts_take(qd_prompts *prompts, qd_selection from, int32_t count, int32_t text_length,
                     int32_t limit, qd_error *err);
void qd_prompts_free(qd_prompts *prompts);
