/* The records of a CSV or TSV file, one at a time, by libcsv. */
#pragma once

#include <csv.h>

#include "core/base/lines.h"

typedef struct {
    char separator; /* 0: there is one column */
    bool quoted;    /* else a quotation mark is an ordinary character */
    bool padded;    /* spaces around a cell are not part of it */
} qd_dialect;

typedef struct {
    json_t *cells;  /* strings; none at the end of the file */
    int64_t number; /* the line on which they start */

    qd_lines lines;
    struct csv_parser parser;
    bool complete;
} qd_records;

void qd_records_open(qd_records *in, qd_lines from, qd_dialect dialect);
void qd_records_close(qd_records *in);
/* Moves to the next record that is not all blank. Line ends inside a cell become LF. */
bool qd_records_next(qd_records *in, qd_error *err);

qd_view qd_record_cell(const json_t *cells, size_t index);
/* How many cells there are, up to the last that is not blank. */
size_t qd_cells_filled(const json_t *cells);
