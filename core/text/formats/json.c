/* JSON that is not one row to a line: arrays of rows, or indented objects one after another.
 * This only finds where each row ends. It is parsed when it is read. */
#include "core/text/formats/fields.h"
#include "core/text/formats/format.h"

static void skip_blanks(qd_lines *in) {
    in->rest = qd_view_after(in->rest, QD_VIEW("\uFEFF"));
    qd_lines_skip(in, in->rest.size - qd_view_trim_start(in->rest).size);
}

static bool accept(qd_lines *in, const char *mark) {
    skip_blanks(in);
    bool found = qd_view_starts(in->rest, qd_view_of(mark));
    qd_lines_skip(in, found);
    return found;
}

static bool fail_syntax(int64_t line, const char *cause, qd_error *err) {
    qd_error_set(err, QD_INVALID,
                 "It is not valid JSON (%s). Mend it, or add ?format=text if it is plain text.",
                 cause);
    return qd_line_blame(line, err);
}

/* The size of the value that starts `text`, if it is sound. It stops just past the limit. */
static size_t value_size(qd_view text) {
    size_t depth = 0, at = 0;
    bool quoted = false;
    for (; at < text.size && at <= QD_MAX_ROW_BYTES; at++) {
        char byte = text.bytes[at];
        if (quoted && byte != '"') {
            at += byte == '\\' && at + 1 < text.size;
            continue;
        }
        bool closes = byte == ']' || byte == '}';
        if (!depth && (closes || byte == ',' || byte == '\n'))
            break;
        quoted ^= byte == '"';
        depth = depth + (byte == '[' || byte == '{') - closes;
        if (!depth && !quoted && (closes || byte == '"'))
            return at + 1;
    }
    return at;
}

static bool take_value(const qd_scan *scan, qd_lines *in, qd_error *err) {
    skip_blanks(in);
    qd_view row = qd_view_cut(in->rest, 0, value_size(in->rest));
    if (row.size && scan->take(scan->context, row, in->number + 1, err)) {
        qd_lines_skip(in, row.size);
        return true;
    }
    /* A row spans lines, so a fault in its syntax is worth a line of its own. */
    json_error_t problem;
    json_auto_t *value = qd_field_parse(row, &problem);
    if (!value && (size_t)problem.position < QD_MAX_ROW_BYTES && qd_view_valid(row) == row.size)
        fail_syntax(in->number + problem.line, problem.text, err);
    return false;
}

static bool take_array(const qd_scan *scan, qd_lines *in, qd_error *err) {
    for (bool more = true; !accept(in, "]"); more = accept(in, ",")) {
        if (!more)
            return fail_syntax(in->number + 1, "',' or ']' expected", err);
        if (!take_value(scan, in, err))
            return false;
    }
    return true;
}

bool qd_json_scan(const qd_scan *scan, qd_error *err) {
    qd_lines in = qd_lines_of(qd_corpus_file_view(scan->source));
    for (skip_blanks(&in); in.rest.size; skip_blanks(&in))
        if (!(accept(&in, "[") ? take_array : take_value)(scan, &in, err))
            return false;
    return true;
}
