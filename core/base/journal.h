/* Work on many items, such as prompts, in pieces that are each saved when they are done. So a
 * process that starts again loses one piece at most, and processes that run the same work at once
 * share it out: each makes the pieces that nobody has taken, and loads the rest. */
#pragma once

#include <stddef.h>

#include "core/base/error.h"
#include "core/base/progress.h"

/* An array with so many bytes for each item. */
typedef struct {
    void *data;
    size_t item_bytes;
} qd_column;

enum { QD_MAX_COLUMNS = 5 };

/* Some items of several columns. Columns that are not used have no bytes. */
typedef struct {
    const qd_column *columns; /* QD_MAX_COLUMNS */
    int32_t first, count;
} qd_column_items;

/* The file holds the items of each column in turn. Loading fails on one of another size. */
bool qd_columns_save(qd_column_items items, const char *path, qd_error *err);
bool qd_columns_load(qd_column_items items, const char *path);

typedef struct {
    int32_t items;
    int32_t steps; /* the total of the progress that `make` reports, or 1 if it reports none */
    /* The items in the piece that starts at `first`. NULL for one. */
    int32_t (*size)(void *context, int32_t first);
    /* Fills its items' part of the columns, and depends on no other piece. */
    void (*make)(void *context, int32_t first, qd_progress progress);
    void *context;
    qd_column columns[QD_MAX_COLUMNS];
} qd_pieces;

/* Fills the columns. `journal` is a folder for this work alone, or NULL to save nothing. */
void qd_journal_run(const char *journal, qd_pieces work, qd_progress progress);
