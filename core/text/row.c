#include "core/text/row.h"

#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/text/tokenizer_files.h"

static bool is_blank(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static qd_view trim_end(qd_view text) {
    while (text.size && is_blank(text.bytes[text.size - 1]))
        text.size--;
    return text;
}

/* Searches in short windows, so that a file with only one kind of ending takes linear time. */
static size_t line_size(qd_view text) {
    enum { WINDOW = 256 };
    size_t at = 0;
    while (at < text.size && at <= QD_MAX_LINE_BYTES + WINDOW) {
        const char *start = text.bytes + at;
        size_t size = text.size - at < WINDOW ? text.size - at : WINDOW;
        const char *feed = memchr(start, '\n', size);
        const char *carriage = memchr(start, '\r', feed ? (size_t)(feed - start) : size);
        if (carriage || feed)
            return (size_t)((carriage ? carriage : feed) - text.bytes);
        at += size;
    }
    return at;
}

qd_view qd_line_take(qd_view *rest) {
    qd_view line = qd_view_cut(*rest, 0, line_size(*rest));
    *rest = qd_view_from(*rest, line.size);
    *rest = qd_view_from(*rest, qd_view_starts(*rest, QD_VIEW("\r")));
    *rest = qd_view_from(*rest, qd_view_starts(*rest, QD_VIEW("\n")));
    if (line.size > QD_MAX_LINE_BYTES)
        return line;
    qd_view mark = QD_VIEW("\uFEFF"); /* on any line, since files get concatenated */
    return trim_end(qd_view_starts(line, mark) ? qd_view_from(line, mark.size) : line);
}

/* Data sets with mixed rows write null for the fields that a row lacks. */
static const json_t *field(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static bool add_string(qd_text *text, const json_t *object, const char *key, qd_error *err) {
    const json_t *value = field(object, key);
    if (value && !json_is_string(value))
        return qd_fail(err, QD_INVALID, "\"%s\" must be a string.", key);
    qd_text_add(text, qd_view_member(object, key));
    return true;
}

static bool read_ids(qd_tokens *ids, const json_t *list, qd_error *err) {
    bool ok = json_is_array(list);
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        int32_t id = qd_token_id(json_array_get(list, i));
        qd_tokens_add(ids, &id, 1);
        ok = id >= 0;
    }
    return ok || qd_fail(err, QD_INVALID,
                         "\"input_ids\" must be one flat list of token ids, whole numbers from 0.");
}

static bool read_answer(qd_text *answer, const json_t *object, qd_error *err) {
    const json_t *value = field(object, "answer");
    if (json_is_number(value)) {
        QD_AUTOFREE char *digits = qd_format("%.15g", json_number_value(value));
        qd_text_add(answer, (qd_view){digits, strlen(digits)});
        return true;
    }
    return add_string(answer, object, "answer", err) ||
           qd_fail(err, QD_INVALID, "\"answer\" must be a string or a number.");
}

/* A worked solution ends in "#### 42". */
static void keep_final_answer(qd_text *answer) {
    qd_view last = trim_end(qd_text_view(answer));
    for (size_t at = last.size; at-- > 0;)
        if (qd_view_starts(qd_view_from(last, at), QD_VIEW("####"))) {
            last = qd_view_from(last, at + strlen("####"));
            break;
        }
    while (last.size && is_blank(last.bytes[0]))
        last = qd_view_from(last, 1);
    if (last.size)
        memmove(answer->bytes, last.bytes, last.size);
    answer->size = last.size;
}

static bool check_textless(json_t *object, qd_error *err) {
    if (field(object, "messages") || field(object, "conversations"))
        return qd_fail(err, QD_INVALID,
                       "Chat rows (\"messages\") are not supported. Apply the model's chat "
                       "template, and send the result as \"text\" or \"input_ids\".");
    if (!json_object_size(object) || json_object_get(object, "text") ||
        json_object_get(object, "prompt") || json_object_get(object, "question"))
        return true; /* a missing value, which leaves the row empty */
    return qd_fail(err, QD_INVALID,
                   "The row needs \"text\", \"prompt\", \"question\" or \"input_ids\", and its "
                   "first field is \"%.60s\". Rename the field that holds the text.",
                   json_object_iter_key(json_object_iter(object)));
}

static bool read_text(qd_row *row, json_t *object, qd_error *err) {
    bool asks = !field(object, "prompt") && field(object, "question");
    if (!add_string(&row->prompt, object, asks ? "question" : "prompt", err))
        return false;
    if (field(object, "text") && !field(object, "completion"))
        return add_string(&row->text, object, "text", err);
    if (!asks && !field(object, "prompt"))
        return field(object, "text") ? add_string(&row->text, object, "text", err)
                                     : check_textless(object, err);
    qd_text_add(&row->text, qd_text_view(&row->prompt));
    if (!asks || field(object, "completion"))
        return add_string(&row->text, object, "completion", err);
    if (row->answer.size) {
        qd_text_add(&row->text, QD_VIEW("\n"));
        qd_text_add(&row->text, qd_text_view(&row->answer));
    }
    return true;
}

static bool read_json(qd_row *row, qd_view line, qd_error *err) {
    json_error_t problem;
    json_auto_t *object =
        json_loadb(line.bytes, line.size,
                   JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    if (!json_is_object(object))
        return qd_fail(err, QD_INVALID,
                       "It is not a JSON object (%s). JSONL has one whole object on each line; "
                       "`jq -c` writes that.",
                       object ? "it is another kind of value" : problem.text);
    const json_t *ids = field(object, "input_ids");
    if (!read_answer(&row->answer, object, err) ||
        !(ids ? read_ids(&row->ids, ids, err) : read_text(row, object, err)))
        return false;
    keep_final_answer(&row->answer);
    return true;
}

bool qd_row_read(qd_row *row, qd_view line, bool is_json, qd_error *err) {
    row->text.size = row->prompt.size = row->answer.size = row->ids.count = 0;
    if (memchr(line.bytes, 0, line.size))
        return qd_fail(err, QD_INVALID,
                       "It holds a NUL byte, so the file is binary or UTF-16. Send UTF-8 text or "
                       "JSONL.");
    if (line.size > QD_MAX_LINE_BYTES)
        return qd_fail(err, QD_TOO_LARGE, "It is over the limit of %d MiB for a row. Split it.",
                       QD_MAX_LINE_BYTES >> 20);
    size_t valid = qd_view_valid(line);
    if (valid < line.size)
        return qd_fail(err, QD_INVALID,
                       "Its byte %zu (0x%02X) is not UTF-8. Save the file as UTF-8, or convert it "
                       "with iconv.",
                       valid + 1, (uint8_t)line.bytes[valid]);
    if (is_json)
        return read_json(row, line, err);
    qd_text_add(&row->text, line);
    return true;
}

bool qd_row_is_empty(const qd_row *row) {
    return !row->ids.count && !trim_end(qd_text_view(&row->text)).size;
}

uint64_t qd_row_hash(const qd_row *row) {
    qd_digest digest = row->ids.count ? qd_hash(row->ids.ids, row->ids.count * sizeof(int32_t))
                                      : qd_hash(row->text.bytes, row->text.size);
    digest.hex[16] = '\0';
    return strtoull(digest.hex, NULL, 16);
}

void qd_row_free(qd_row *row) {
    free(row->text.bytes);
    free(row->prompt.bytes);
    free(row->answer.bytes);
    free(row->ids.ids);
}
