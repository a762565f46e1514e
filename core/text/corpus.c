#include "core/text/corpus.h"

#include <inttypes.h>

#include "core/base/file.h"
#include "core/base/memory.h"

enum {
    MAX_ROWS = 1 << 30,
    RESIDENT_BYTES = 1 << 20, /* how much of the file a pass leaves in memory */
    TITLE_LINES = 5,          /* how far down JSONL is looked for under a title */
};

struct qd_corpus {
    qd_mapping file;
    bool is_json;
    size_t *starts; /* of the lines that are not blank */
    size_t count, capacity;
};

/* One pass over the lines that are not blank. */
typedef struct {
    qd_view rest, line;
    const char *line_start, *resident;
    int64_t number;
} reader;

static qd_view contents(const qd_mapping *file) {
    return (qd_view){(const char *)file->bytes, file->size};
}

static reader start_reading(const qd_mapping *file) {
    return (reader){.rest = contents(file), .resident = (const char *)file->bytes};
}

static bool next_line(reader *in) {
    while (in->rest.size) {
        size_t behind = (size_t)(in->rest.bytes - in->resident);
        if (behind > RESIDENT_BYTES) {
            qd_mapping_evict(in->resident, behind);
            in->resident = in->rest.bytes;
        }
        in->number++;
        in->line_start = in->rest.bytes;
        in->line = qd_line_take(&in->rest);
        if (in->line.size)
            return true;
    }
    return false;
}

static bool blame_line(int64_t number, qd_error *err) {
    return qd_fail_within(err, "Line %" PRId64 " of the corpus", number);
}

static bool check_signature(qd_view file, qd_error *err) {
    const char *unpack = "Unpack it, and send the text or JSONL inside";
    const char *convert = "Save it as UTF-8, or convert it with iconv";
    const char *rewrite = "Write its rows as JSONL, as Dataset.to_json does";
    const struct {
        qd_view signature;
        const char *kind, *cure;
    } kinds[] = {
        {QD_VIEW("\x1F\x8B"), "compressed with gzip", unpack},
        {QD_VIEW("\x28\xB5\x2F\xFD"), "compressed with zstd", unpack},
        {QD_VIEW("\xFD\x37zXZ"), "compressed with xz", unpack},
        {QD_VIEW("BZh91AY&SY"), "compressed with bzip2", unpack},
        {QD_VIEW("PK\x03\x04"), "a zip archive", unpack},
        {QD_VIEW("\xFF\xFE\0\0"), "UTF-32 text", convert},
        {QD_VIEW("\xFF\xFE"), "UTF-16 text", convert},
        {QD_VIEW("\xFE\xFF"), "UTF-16 text", convert},
        {QD_VIEW("PAR1\x15"), "a Parquet file", rewrite},
        {QD_VIEW("\xFF\xFF\xFF\xFF"), "an Arrow file", rewrite},
        {QD_VIEW("%PDF-"), "a PDF file", "Send its text"},
        {QD_VIEW("version https://git-lfs"), "a Git LFS pointer", "Run `git lfs pull` first"},
    };
    for (size_t i = 0; i < QD_COUNT(kinds); i++)
        if (qd_view_starts(file, kinds[i].signature))
            return qd_fail(err, QD_INVALID, "The corpus is %s. %s.", kinds[i].kind, kinds[i].cure);
    return true;
}

static qd_view skip_blanks(qd_view text) {
    while (text.size && (text.bytes[0] == ' ' || text.bytes[0] == '\t'))
        text = qd_view_from(text, 1);
    return text;
}

/* Whether a line starts with `bracket`, followed by nothing or by one of `followers`. */
static bool opens(qd_view line, char bracket, const char *followers) {
    line = skip_blanks(line);
    if (line.bytes[0] != bracket)
        return false;
    line = skip_blanks(qd_view_from(line, 1));
    return !line.size || (line.bytes[0] && strchr(followers, line.bytes[0]));
}

/* Broken objects count too, such as Python's {'text': ...} and JavaScript's {text: ...}. */
static bool looks_like_object(qd_view line) {
    return opens(line, '{', "\"'}\xE2") ||
           (skip_blanks(line).bytes[0] == '{' && !opens(line, '{', "{\\%") &&
            memchr(line.bytes, ':', line.size));
}

static bool looks_like_array(qd_view line) {
    bool of_numbers = opens(line, '[', "[0123456789") && line.bytes[line.size - 1] == ']';
    for (size_t i = 0; of_numbers && i < line.size; i++)
        of_numbers = strchr("[], 0123456789", line.bytes[i]) != NULL;
    return opens(line, '[', "{\"]") || (of_numbers && memchr(line.bytes, ',', line.size));
}

static bool detect_format(const qd_mapping *file, bool *is_json, qd_error *err) {
    reader in = start_reading(file);
    *is_json = false;
    if (!next_line(&in))
        return true;
    if (looks_like_array(in.line))
        return qd_fail(err, QD_INVALID,
                       "The corpus is a JSON array, and JSONL has one object on each line. Convert "
                       "it with `jq -c '.[]'`, or add ?format=text if it is plain text.");
    *is_json = looks_like_object(in.line);
    for (int i = 0; !*is_json && i < TITLE_LINES && next_line(&in); i++)
        if (opens(in.line, '{', "\"") && in.line.bytes[in.line.size - 1] == '}')
            return qd_fail(err, QD_INVALID,
                           "Line %" PRId64 " of the corpus looks like JSONL, but the first line "
                           "does not. Remove the lines above it, or add ?format=text if it is "
                           "plain text.",
                           in.number);
    return true;
}

static bool choose_format(const qd_mapping *file, const char *format, bool *is_json,
                          qd_error *err) {
    if (!format)
        return detect_format(file, is_json, err);
    *is_json = strcmp(format, "jsonl") == 0;
    if (*is_json || strcmp(format, "text") == 0)
        return true;
    return qd_fail(err, QD_INVALID, "There is no corpus format \"%.40s\". Use text or jsonl.",
                   format);
}

static bool check_count(size_t lines, qd_error *err) {
    return lines <= MAX_ROWS ||
           qd_fail(err, QD_TOO_LARGE, "The corpus is over the limit of %d rows. Send a part of it.",
                   MAX_ROWS);
}

static bool count_rows(const qd_mapping *file, bool is_json, json_int_t *rows, qd_error *err) {
    qd_row row = {0};
    bool ok = true;
    size_t lines = 0;
    for (reader in = start_reading(file); ok && next_line(&in);) {
        ok = check_count(++lines, err) &&
             (qd_row_read(&row, in.line, is_json, err) || blame_line(in.number, err));
        *rows += !qd_row_is_empty(&row);
    }
    qd_row_free(&row);
    if (ok && !*rows)
        return qd_fail(
            err, QD_INVALID,
            "The corpus is empty. Send text, or JSONL rows such as {\"text\": \"...\"}.");
    return ok;
}

json_t *qd_corpus_describe(const char *path, const char *format, const char *field, qd_error *err) {
    if (field) {
        qd_error_set(err, QD_INVALID, "No format takes a field.");
        return NULL;
    }
    qd_mapping file;
    bool is_json = false;
    json_int_t rows = 0;
    bool ok = qd_mapping_open(&file, path, err) && check_signature(contents(&file), err) &&
              choose_format(&file, format, &is_json, err) && count_rows(&file, is_json, &rows, err);
    qd_mapping_close(&file);
    return ok ? json_pack("{s:s,s:I}", "format", is_json ? "jsonl" : "text", "rows", rows) : NULL;
}

qd_corpus *qd_corpus_open(const char *path, const char *format, qd_error *err) {
    qd_corpus *corpus = QD_NEW(qd_corpus, 1);
    bool ok = qd_mapping_open(&corpus->file, path, err) &&
              check_signature(contents(&corpus->file), err) &&
              choose_format(&corpus->file, format, &corpus->is_json, err);
    for (reader in = start_reading(&corpus->file); ok && next_line(&in);) {
        corpus->starts =
            qd_grow(corpus->starts, &corpus->capacity, corpus->count + 1, sizeof *corpus->starts);
        corpus->starts[corpus->count++] = (size_t)(in.line_start - contents(&corpus->file).bytes);
        ok = check_count(corpus->count, err);
    }
    if (ok)
        return corpus;
    qd_corpus_free(corpus);
    return NULL;
}

void qd_corpus_free(qd_corpus *corpus) {
    if (!corpus)
        return;
    qd_mapping_close(&corpus->file);
    free(corpus->starts);
    free(corpus);
}

bool qd_corpus_is_text(const qd_corpus *corpus) {
    return !corpus->is_json;
}

int32_t qd_corpus_size(const qd_corpus *corpus) {
    return (int32_t)corpus->count;
}

bool qd_corpus_read(const qd_corpus *corpus, int32_t index, qd_row *row, qd_error *err) {
    qd_view rest = qd_view_from(contents(&corpus->file), corpus->starts[index]);
    return qd_row_read(row, qd_line_take(&rest), corpus->is_json, err) ||
           qd_corpus_blame(corpus, index, err);
}

bool qd_corpus_blame(const qd_corpus *corpus, int32_t index, qd_error *err) {
    reader in = start_reading(&corpus->file);
    for (int32_t i = 0; i <= index; i++)
        next_line(&in);
    return blame_line(in.number, err);
}
