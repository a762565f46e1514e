#include "core/text/formats/records.h"

enum { MAX_COLUMNS = 1 << 16 };

static int is_space(unsigned char byte) {
    return byte == ' ';
}

static int is_nothing(unsigned char byte) {
    (void)byte;
    return 0;
}

void qd_records_open(qd_records *in, qd_lines from, qd_dialect dialect) {
    *in = (qd_records){.cells = json_array(), .lines = from};
    csv_init(&in->parser, CSV_STRICT);
    csv_set_blk_size(&in->parser, 1 << 16);
    csv_set_delim(&in->parser, (unsigned char)dialect.separator);
    csv_set_quote(&in->parser, dialect.quoted ? '"' : 0xFF); /* which UTF-8 never holds */
    csv_set_space_func(&in->parser, dialect.padded ? is_space : is_nothing);
}

void qd_records_close(qd_records *in) {
    csv_free(&in->parser);
    json_decref(in->cells);
}

qd_view qd_record_cell(const json_t *cells, size_t index) {
    const json_t *cell = json_array_get(cells, index);
    return (qd_view){cell ? json_string_value(cell) : "", json_string_length(cell)};
}

size_t qd_cells_filled(const json_t *cells) {
    size_t count = json_array_size(cells);
    while (count && !qd_view_trim_end(qd_record_cell(cells, count - 1)).size)
        count--;
    return count;
}

static void end_cell(void *bytes, size_t size, void *context) {
    qd_records *in = context;
    if (json_array_size(in->cells) <= MAX_COLUMNS) /* one more shows that there are too many */
        json_array_append_new(in->cells, json_stringn_nocheck(size ? bytes : "", size));
}

static void end_record(int ending, void *context) {
    (void)ending;
    qd_records *in = context;
    in->complete = true;
}

static bool feed(qd_records *in, qd_view bytes) {
    return csv_parse(&in->parser, bytes.bytes, bytes.size, end_cell, end_record, in) == bytes.size;
}

static bool fail_quotes(const qd_records *in, qd_error *err) {
    qd_error_set(err, QD_INVALID,
                 "A quotation mark is misplaced or never closed. Quote the whole cell and double "
                 "the marks inside it, or add ?format=text if this is not a table.");
    return qd_line_blame(in->number, err);
}

/* Reads the record that starts on the current line. */
static bool read_record(qd_records *in, qd_error *err) {
    in->number = in->lines.number;
    in->complete = false;
    size_t size = 0;
    do {
        if (!qd_line_check(in->lines.raw, err))
            return qd_line_blame(in->lines.number, err);
        size += in->lines.raw.size + 1;
        if (!qd_row_check_size(size - 1, err)) {
            qd_error_prefix(err, "A quoted cell runs on from here, perhaps never closed");
            return qd_line_blame(in->number, err);
        }
        if (!feed(in, in->lines.raw) || !feed(in, QD_VIEW("\n")))
            break;
    } while (!in->complete && qd_lines_next_raw(&in->lines));
    if (json_array_size(in->cells) > MAX_COLUMNS) {
        qd_error_set(err, QD_TOO_LARGE,
                     "It is over the limit of %d columns. Send only those that hold the text, or "
                     "add ?format=text if this is not a table.",
                     MAX_COLUMNS);
        return qd_line_blame(in->number, err);
    }
    return in->complete || fail_quotes(in, err);
}

bool qd_records_next(qd_records *in, qd_error *err) {
    do {
        json_array_clear(in->cells);
        if (!qd_lines_next(&in->lines))
            return true;
        if (!read_record(in, err))
            return false;
    } while (!qd_cells_filled(in->cells));
    return true;
}
