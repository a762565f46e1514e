#include "core/export/front_matter.h"

#include "core/base/file.h"
#include "core/base/memory.h"

qd_view qd_take_line(qd_view *rest) {
    const char *end = qd_view_find(*rest, QD_VIEW("\n"));
    qd_view line = qd_view_cut(*rest, 0, end ? (size_t)(end - rest->bytes) : rest->size);
    *rest = qd_view_from(*rest, line.size + (end != NULL));
    return qd_view_cut(line, 0, line.size - qd_view_ends(line, QD_VIEW("\r")));
}

static qd_view header_of(qd_view card, qd_view *body) {
    *body = qd_view_from(card, qd_byte_order_mark(card.bytes, card.size));
    if (!qd_view_starts(*body, QD_VIEW("---")))
        return qd_view_cut(card, 0, 0);
    qd_take_line(body);
    qd_view header = *body;
    while (body->size && !qd_view_starts(*body, QD_VIEW("---")))
        qd_take_line(body);
    header.size -= body->size;
    qd_take_line(body);
    return header;
}

qd_view qd_card_body(qd_view card) {
    qd_view body;
    header_of(card, &body);
    return body;
}

static bool starts_with_any(qd_view text, const char *set) {
    return text.size && *text.bytes && strchr(set, *text.bytes);
}

bool qd_next_front_entry(qd_front_entry *entry, qd_view card) {
    qd_view body, *rest = &entry->rest;
    if (!rest->bytes)
        *rest = header_of(card, &body);
    while (rest->size) {
        entry->lines = qd_take_line(rest);
        const char *colon = qd_view_find(entry->lines, QD_VIEW(":"));
        if (!colon || starts_with_any(entry->lines, " -#"))
            continue;
        entry->key = qd_view_cut(entry->lines, 0, (size_t)(colon - entry->lines.bytes));
        while (starts_with_any(*rest, " -")) {
            qd_view line = qd_take_line(rest);
            entry->lines.size = (size_t)(line.bytes - entry->lines.bytes) + line.size;
        }
        return true;
    }
    return false;
}

static qd_view before(qd_view text, qd_view mark) {
    const char *at = qd_view_find(text, mark);
    return at ? qd_view_cut(text, 0, (size_t)(at - text.bytes)) : text;
}

/* Escapes within quotes are left as they are. */
static void add_scalar(json_t *texts, qd_view value) {
    value = qd_view_trim(value);
    if (starts_with_any(value, "\"'")) {
        const char *end = memrchr(value.bytes + 1, *value.bytes, value.size - 1);
        value = qd_view_cut(value, 1, end ? (size_t)(end - value.bytes) : 1);
    } else {
        value = qd_view_trim(before(value, QD_VIEW(" #")));
        if (starts_with_any(value, "#{[~&*!") || qd_view_find(value, QD_VIEW(": ")) ||
            qd_view_ends(value, QD_VIEW(":")) ||
            (value.size == 4 && qd_view_starts(value, QD_VIEW("null"))))
            return;
    }
    qd_text text = {0};
    qd_text_add_mended(&text, value);
    if (text.size)
        json_array_append_new(texts, json_stringn(text.bytes, text.size));
    free(text.bytes);
}

static void add_values(json_t *texts, qd_view rest) {
    rest = qd_view_trim(rest);
    if (starts_with_any(rest, "[")) {
        for (rest = before(rest, QD_VIEW("]")); rest.size;) {
            qd_view item = before(qd_view_from(rest, 1), QD_VIEW(","));
            add_scalar(texts, item);
            rest = qd_view_from(rest, 1 + item.size);
        }
        return;
    }
    if (starts_with_any(rest, "#|>")) /* a comment, or the mark of a text on the next line */
        qd_take_line(&rest);
    for (bool first = true; rest.size; first = false) {
        qd_view line = qd_view_trim(qd_take_line(&rest));
        if (first || qd_view_starts(line, QD_VIEW("- ")))
            add_scalar(texts, qd_view_after(line, QD_VIEW("- ")));
    }
}

json_t *qd_front_texts(qd_view card, const char *key) {
    json_t *texts = json_array();
    for (qd_front_entry entry = {0}; qd_next_front_entry(&entry, card);)
        if (entry.key.size == strlen(key) && qd_view_starts(entry.key, qd_view_of(key)))
            add_values(texts, qd_view_from(entry.lines, entry.key.size + 1));
    return texts;
}
