/* Parts a corpus into the rows that calibrate and about a tenth that are held out. A row's side
 * follows from a hash of what it asks, so rows that ask the same are on the same side, in any order
 * and however the file spells them. */
#pragma once

#include "core/text/corpus.h"

typedef enum {
    QD_BY_OPENING,   /* the passage that a row asks about, or else its first question */
    QD_BY_PROMPT,    /* all of its prompt; for a corpus whose rows all open alike */
    QD_BY_WHOLE_ROW, /* only for an artifact whose manifest says that it was calibrated so */
} qd_split_key;

typedef struct {
    qd_split_key key;
    uint64_t held_out_below; /* the hash that parts the rows */
} qd_split;

/* Both sides get a row, unless all rows have one prompt. Then none is held out. */
bool qd_split_find(qd_split *split, qd_corpus *corpus, bool by_whole_row, qd_error *err);
bool qd_split_holds_out(qd_split split, const qd_corpus_row *row);
