/* Rows that are already tokenized. */
#pragma once

#include "core/text/row.h"

/* Reads the ids in the field `key` of `object`, without those that its attention mask hides. */
bool qd_row_read_ids(qd_corpus_row *row, const json_t *object, const char *key, qd_error *err);
