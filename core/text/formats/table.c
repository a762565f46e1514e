/* CSV and TSV: finds the header and its separator, and turns each record into an object.
 *
 * Prose has commas too, so only a header makes a table: a line of short names, over records of as
 * many cells. A header with a name that rows are read by is trusted more, and may follow titles. */
#include <ctype.h>

#include "core/base/memory.h"
#include "core/text/formats/fields.h"
#include "core/text/formats/format.h"
#include "core/text/formats/records.h"

enum { TITLE_LINES = 8, SAMPLED_RECORDS = 20, MAX_NAME_BYTES = 40, MAX_NAME_SPACES = 2 };
enum { LISTED_NAMES = 20 }; /* in an error */

/* How much a line looks like a header. */
typedef enum { PROSE, UNKNOWN_NAMES, KNOWN_NAME } evidence;

typedef struct {
    evidence found;
    qd_dialect dialect;
    qd_lines from; /* its next line is the header */
} layout;

static bool is_name(qd_view cell) {
    int spaces = 0;
    for (size_t i = 0; i < cell.size; i++) {
        unsigned char byte = (unsigned char)cell.bytes[i];
        spaces += byte == ' ';
        if (!isalnum(byte) && !strchr(" _-.:#/()", byte))
            return false;
    }
    return !cell.size ||
           (cell.size <= MAX_NAME_BYTES && spaces <= MAX_NAME_SPACES &&
            !isdigit((unsigned char)cell.bytes[0]) && cell.bytes[cell.size - 1] != '.');
}

/* Whether records follow, each of `width` cells. */
static bool is_regular(qd_records *in, size_t width) {
    qd_error ignored;
    for (int i = 0; i < SAMPLED_RECORDS; i++) {
        if (!qd_records_next(in, &ignored))
            return false;
        if (!json_array_size(in->cells))
            return i > 0;
        if (json_array_size(in->cells) < width || qd_cells_filled(in->cells) > width)
            return false;
    }
    return true;
}

static evidence weigh(qd_records *in, qd_dialect dialect, bool first, const char *field) {
    size_t width = json_array_size(in->cells);
    bool known = false, named = true;
    for (size_t i = 0; i < width; i++) {
        known |= qd_field_is_read(qd_record_cell(in->cells, i), field);
        named &= is_name(qd_record_cell(in->cells, i));
    }
    if (width == 1)
        return known && first && !dialect.separator ? KNOWN_NAME : PROSE;
    /* Sentences put a space after a comma. A table with a bad row must not pass as text. */
    if (known && first && !dialect.padded)
        return KNOWN_NAME;
    if (known)
        return (named || !dialect.padded) && is_regular(in, width) ? KNOWN_NAME : PROSE;
    return first && named && !dialect.padded && qd_cells_filled(in->cells) > 1 &&
                   is_regular(in, width)
               ? UNKNOWN_NAMES
               : PROSE;
}

static layout try_header(qd_lines from, qd_view line, char separator, bool first,
                         const char *field) {
    const char *at = memchr(line.bytes, separator, line.size);
    bool padded = at && at + 1 < line.bytes + line.size && at[1] == ' ';
    layout tried = {PROSE, {separator, true, padded}, from};
    qd_records in;
    qd_error ignored;
    qd_records_open(&in, from, tried.dialect);
    if (qd_records_next(&in, &ignored))
        tried.found = weigh(&in, tried.dialect, first, field);
    qd_records_close(&in);
    return tried;
}

/* With no header in sight, gives the first line, split by `usual`. */
static layout find_header(qd_view file, const char *field, char usual) {
    const char separators[] = {usual, ',', '\t', ';', '|', 0};
    qd_lines in = qd_lines_of(file), from = in;
    layout best = {PROSE, {usual, true, false}, from};
    for (int line = 0; line <= TITLE_LINES && qd_lines_next(&in); line++, from = in)
        for (size_t i = 0; i < QD_COUNT(separators) && best.found != KNOWN_NAME; i++) {
            layout tried = try_header(from, in.raw, separators[i], line == 0, field);
            if (tried.found > best.found)
                best = tried;
        }
    return best;
}

const char *qd_table_detect(qd_view file, const char *field) {
    layout table = find_header(file, field, ',');
    return table.found == PROSE ? "text" : table.dialect.separator == '\t' ? "tsv" : "csv";
}

static bool check_header(const json_t *header, const char *field, qd_error *err) {
    QD_AUTOFREE char *names = NULL;
    json_auto_t *known = json_object();
    for (size_t i = 0; i < json_array_size(header); i++) {
        QD_AUTOFREE char *name = qd_field_fold(qd_record_cell(header, i));
        if (json_object_get(known, name))
            return qd_fail(err, QD_INVALID, "Two columns are named \"%s\". Rename one.", name);
        if (qd_field_is_read(qd_record_cell(header, i), field))
            json_object_set_new(known, name, json_true());
        if (i < LISTED_NAMES)
            qd_list_add(&names, name);
    }
    return json_object_size(known) || !names ||
           qd_fail(err, QD_INVALID,
                   "The table has no column \"%.60s\", and its header is: %.300s. Name the one "
                   "that holds the text with ?field=, or add ?format=text if it is not a table.",
                   field ? field : "text", names);
}

/* Some writers leave out empty cells at the end, so only the first `needed` must be there. */
static bool check_width(const json_t *header, const json_t *cells, size_t needed, qd_error *err) {
    return (json_array_size(cells) >= needed &&
            qd_cells_filled(cells) <= json_array_size(header)) ||
           qd_fail(err, QD_INVALID,
                   "It has %zu cells, and the header has %zu. Quote a cell that holds the "
                   "separator or a line end, or add ?format=text if this is not a table.",
                   json_array_size(cells), json_array_size(header));
}

/* {name: index} of the columns that a row may use, and of a few more for errors to list. A short
 * record so costs little, however wide the header. *needed counts up to the last that is read. */
static json_t *pick_columns(const json_t *header, const char *field, size_t *needed) {
    json_t *columns = json_object();
    *needed = 0;
    for (size_t i = 0; i < json_array_size(header); i++) {
        QD_AUTOFREE char *name = qd_field_fold(qd_record_cell(header, i));
        if (i < LISTED_NAMES || qd_field_is_used(qd_record_cell(header, i), field))
            json_object_set_new(columns, name, json_integer((json_int_t)i));
        if (qd_field_is_read(qd_record_cell(header, i), field))
            *needed = i + 1;
    }
    return columns;
}

static bool take_records(const qd_scan *scan, qd_records *in, const json_t *header, qd_error *err) {
    size_t needed;
    json_auto_t *columns = pick_columns(header, scan->field, &needed), *row = json_object();
    while (qd_records_next(in, err)) {
        if (!json_array_size(in->cells))
            return true;
        if (json_equal(in->cells, header)) /* files get concatenated */
            continue;
        if (!check_width(header, in->cells, needed, err))
            return qd_line_blame(in->number, err);
        const char *name;
        json_t *index;
        json_object_foreach (columns, name, index) {
            json_t *cell = json_array_get(in->cells, (size_t)json_integer_value(index));
            json_object_set(row, name, json_string_length(cell) ? cell : json_null());
        }
        if (!qd_scan_take_object(scan, row, in->number, err))
            return false;
    }
    return false;
}

/* Spreadsheets and pandas quote the cells of a TSV, and other writers never do. */
static bool quotes_are_sound(layout table, const qd_corpus_file *source) {
    qd_records in;
    qd_error ignored;
    bool ok;
    qd_records_open(&in, table.from, table.dialect);
    do
        ok = qd_records_next(&in, &ignored);
    while (ok && json_array_size(in.cells) &&
           source->content.size - in.lines.rest.size <= source->enough);
    qd_records_close(&in);
    return ok || (source->cut && !in.lines.rest.size);
}

static bool scan_table(const qd_scan *scan, char usual, qd_error *err) {
    layout table = find_header(qd_corpus_file_view(scan->source), scan->field, usual);
    if (usual == '\t')
        table.dialect.quoted = quotes_are_sound(table, scan->source);
    qd_records in;
    qd_records_open(&in, table.from, table.dialect);
    bool ok = qd_records_next(&in, err);
    json_auto_t *header = json_copy(in.cells);
    ok = ok && (check_header(header, scan->field, err) || qd_line_blame(in.number, err)) &&
         take_records(scan, &in, header, err);
    qd_records_close(&in);
    return ok;
}

bool qd_csv_scan(const qd_scan *scan, qd_error *err) {
    return scan_table(scan, ',', err);
}

bool qd_tsv_scan(const qd_scan *scan, qd_error *err) {
    return scan_table(scan, '\t', err);
}
