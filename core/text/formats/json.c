/* JSON that is not one row to a line: arrays of rows, or indented objects one after another.
 * jansson parses one row at a time, so that the file's size does not matter. */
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

static bool take_value(const qd_scan *scan, qd_lines *in, qd_error *err) {
    skip_blanks(in);
    size_t window = in->rest.size > QD_MAX_ROW_BYTES ? QD_MAX_ROW_BYTES + 1 : in->rest.size;
    json_error_t problem;
    json_auto_t *value = json_loadb(in->rest.bytes, window,
                                    JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL | JSON_DECODE_ANY |
                                        JSON_DISABLE_EOF_CHECK,
                                    &problem);
    size_t size = (size_t)problem.position;
    if (!qd_row_check_size(size, err))
        return qd_line_blame(in->number + 1, err);
    if (!value)
        return fail_syntax(in->number + problem.line, problem.text, err);
    bool ok = scan->take(scan->context, qd_view_cut(in->rest, 0, size), in->number + 1, err);
    qd_lines_skip(in, size);
    return ok;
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
    qd_lines in = qd_lines_of(qd_source_view(scan->source));
    for (skip_blanks(&in); in.rest.size; skip_blanks(&in))
        if (!(accept(&in, "[") ? take_array : take_value)(scan, &in, err))
            return false;
    return true;
}
