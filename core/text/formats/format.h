/* The formats of a corpus. Each turns a file's content into rows. */
#pragma once

#include "core/base/lines.h"
#include "core/text/formats/source.h"

typedef struct {
    const qd_corpus_file *source;
    const char *field; /* NULL: the usual names */
    /* Takes a line of text, or else one JSON value, with the line or row at which it starts. */
    bool (*take)(void *context, qd_view row, int64_t number, qd_error *err);
    void *context;
} qd_scan;

typedef struct {
    const char *name;
    bool (*scan)(const qd_scan *scan, qd_error *err);
    bool in_place;    /* its rows are pieces of the source */
    const char *unit; /* what a row's number counts */
} qd_corpus_format;

/* The format called `name`, or with NULL the one that the content shows. */
const qd_corpus_format *qd_corpus_format_choose(const qd_corpus_file *source, const char *name,
                                                const char *field, qd_error *err);

/* Hands on a row that is not in the source as JSON. */
bool qd_scan_take_object(const qd_scan *scan, const json_t *row, int64_t number, qd_error *err);

bool qd_json_scan(const qd_scan *scan, qd_error *err);
bool qd_parquet_scan(const qd_scan *scan, qd_error *err);
bool qd_csv_scan(const qd_scan *scan, qd_error *err);
bool qd_tsv_scan(const qd_scan *scan, qd_error *err);
/* "csv" or "tsv" if the file starts as a table does, and else "text". */
const char *qd_table_detect(qd_view file, const char *field);
