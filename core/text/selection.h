/* Which rows of a corpus a job takes, and how they become tokens. */
#pragma once

#include "core/text/corpus.h"
#include "core/text/tokenizer/tokenizer.h"

/* About a tenth of the rows are held out, as held_out.h describes. */
typedef enum { QD_ALL_ROWS, QD_CALIBRATION_ROWS, QD_HELD_OUT_ROWS } qd_corpus_part;

typedef struct {
    qd_corpus *corpus;
    qd_tokenizer *tokenizer;
    qd_corpus_part part;
    bool shuffle; /* by `seed`; else rows come in the file's order */
    uint64_t seed;
    int32_t vocabulary;       /* a row of token ids must stay below it */
    int32_t end_token;        /* closes each packed row that is a document of its own; -1: none */
    const char *model_folder; /* has the template, which is read only if a row is a conversation */
    bool by_whole_row;        /* see qd_split_key */
    bool scored;              /* its prompts come with their choices */
    json_t *warnings;         /* gets a sentence for each kind of text that is left out; or NULL */
} qd_selection;
