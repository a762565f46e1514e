#include "core/text/formats/format.h"

#include <inttypes.h>

#include "core/base/memory.h"

enum { TITLE_LINES = 5 }; /* how far down JSON is looked for under a title */

static bool scan_lines(const qd_scan *scan, qd_error *err) {
    for (qd_lines in = qd_lines_of(qd_corpus_file_view(scan->source)); qd_lines_next(&in);)
        if (!scan->take(scan->context, in.line, in.number, err))
            return false;
    return true;
}

static const qd_corpus_format formats[] = {
    {"text", scan_lines, true, "Line"},   {"jsonl", scan_lines, true, "Line"},
    {"json", qd_json_scan, true, "Line"}, {"csv", qd_csv_scan, false, "Line"},
    {"tsv", qd_tsv_scan, false, "Line"},  {"parquet", qd_parquet_scan, false, "Row"},
};

bool qd_scan_take_object(const qd_scan *scan, const json_t *row, int64_t number, qd_error *err) {
    QD_AUTOFREE char *text = json_dumps(row, JSON_COMPACT);
    return text ? scan->take(scan->context, qd_view_of(text), number, err)
                : qd_fail(err, QD_NO_MEMORY, "There is no memory for a row of the corpus.");
}

/* Whether a line starts with `bracket`, followed by nothing or by one of `followers`. */
static bool opens(qd_view line, char bracket, const char *followers) {
    line = qd_view_trim_start(line);
    if (!line.size || line.bytes[0] != bracket)
        return false;
    line = qd_view_trim_start(qd_view_from(line, 1));
    return !line.size || (line.bytes[0] && strchr(followers, line.bytes[0]));
}

/* Broken objects count too, such as Python's {'text': ...} and JavaScript's {text: ...}. */
static bool looks_like_object(qd_view line) {
    return opens(line, '{', "\"'}\xE2") ||
           (qd_view_starts(qd_view_trim_start(line), QD_VIEW("{")) && !opens(line, '{', "{\\%") &&
            memchr(line.bytes, ':', line.size));
}

static bool looks_like_array(qd_view line) {
    bool of_numbers = opens(line, '[', "[0123456789");
    for (size_t i = 0; of_numbers && i < line.size; i++)
        of_numbers = strchr("[], 0123456789", line.bytes[i]) != NULL;
    return opens(line, '[', "{\"]") || (of_numbers && memchr(line.bytes, ',', line.size));
}

/* Whether the current line starts JSON rows, as objects or as an array of them. */
static bool starts_rows(qd_lines in) {
    if (opens(in.line, '[', ""))
        return qd_lines_next(&in) && opens(in.line, '{', "\"");
    qd_view line = qd_view_after(in.line, QD_VIEW("["));
    return opens(line, '{', "\"") && strchr("}],", line.bytes[line.size - 1]);
}

static bool is_fence(qd_view line) {
    return qd_view_starts(line, QD_VIEW("```csv")) || qd_view_starts(line, QD_VIEW("```tsv"));
}

static const char *detect(qd_view file, const char *field, qd_error *err) {
    if (qd_view_starts(file, QD_VIEW("PAR1\x15")))
        return "parquet";
    qd_lines in = qd_lines_of(file);
    if (!qd_lines_next(&in))
        return "text";
    if (looks_like_array(in.line) || opens(in.line, '{', ""))
        return "json";
    if (looks_like_object(in.line))
        return "jsonl";
    if (is_fence(in.line)) {
        qd_error_set(err, QD_INVALID,
                     "The corpus is a table inside a Markdown fence. Remove the ``` lines, or add "
                     "?format=text if it is plain text.");
        return NULL;
    }
    const char *format = qd_table_detect(file, field);
    for (int i = 0; strcmp(format, "text") == 0 && i < TITLE_LINES && qd_lines_next(&in); i++)
        if (starts_rows(in)) {
            qd_error_set(err, QD_INVALID,
                         "Line %" PRId64 " of the corpus looks like JSON, but the first line does "
                         "not. Remove the lines above it, or add ?format=text if it is plain text.",
                         in.number);
            return NULL;
        }
    return format;
}

const qd_corpus_format *qd_corpus_format_choose(const qd_corpus_file *source, const char *name,
                                                const char *field, qd_error *err) {
    name = name ? name : detect(qd_corpus_file_view(source), field, err);
    if (!name)
        return NULL;
    if (field && strcmp(name, "text") == 0) {
        qd_error_set(err, QD_INVALID,
                     "The corpus is plain text, with no field or column \"%.60s\". Leave out "
                     "?field=, or add ?format=csv if it is a table.",
                     field);
        return NULL;
    }
    for (size_t i = 0; i < QD_COUNT(formats); i++)
        if (strcmp(name, formats[i].name) == 0)
            return &formats[i];
    qd_error_set(err, QD_INVALID,
                 "There is no corpus format \"%.40s\". Use text, jsonl, json, csv, tsv or parquet.",
                 name);
    return NULL;
}
