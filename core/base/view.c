#include "core/base/view.h"

#include <utf8proc.h>

#include "core/base/memory.h"

static bool is_blank(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

qd_view qd_view_trim_start(qd_view view) {
    while (view.size && is_blank(view.bytes[0]))
        view = qd_view_from(view, 1);
    return view;
}

qd_view qd_view_trim_end(qd_view view) {
    while (view.size && is_blank(view.bytes[view.size - 1]))
        view.size--;
    return view;
}

qd_view qd_view_string(const json_t *value) {
    return (qd_view){json_is_string(value) ? json_string_value(value) : "",
                     json_string_length(value)};
}

qd_view qd_view_member(const json_t *object, const char *key) {
    return qd_view_string(json_object_get(object, key));
}

size_t qd_view_character(qd_view view, int32_t *point) {
    utf8proc_ssize_t size =
        utf8proc_iterate((const uint8_t *)view.bytes, (utf8proc_ssize_t)view.size, point);
    return size < 0 ? 0 : (size_t)size;
}

size_t qd_view_valid(qd_view view) {
    size_t at = 0;
    while (at < view.size) {
        if ((uint8_t)view.bytes[at] < 0x80) {
            at++;
            continue;
        }
        int32_t point;
        size_t size = qd_view_character(qd_view_from(view, at), &point);
        if (!size)
            break;
        at += size;
    }
    return at;
}

void qd_text_add(qd_text *text, qd_view more) {
    text->bytes = qd_grow(text->bytes, &text->capacity, text->size + more.size, 1);
    memcpy(text->bytes + text->size, more.bytes, more.size);
    text->size += more.size;
}

void qd_text_add_replacing(qd_text *text, qd_view more, qd_view old, qd_view replacement) {
    const char *found;
    while ((found = qd_view_find(more, old))) {
        size_t before = (size_t)(found - more.bytes);
        qd_text_add(text, qd_view_cut(more, 0, before));
        qd_text_add(text, replacement);
        more = qd_view_from(more, before + old.size);
    }
    qd_text_add(text, more);
}

void qd_text_add_mended(qd_text *text, qd_view more) {
    for (;;) {
        size_t at = qd_view_valid(more);
        qd_text_add(text, qd_view_cut(more, 0, at));
        if (at == more.size)
            return;
        qd_text_add(text, QD_VIEW("\uFFFD"));
        /* A character that was cut short counts once, however many of its bytes are there. */
        bool leads = (uint8_t)more.bytes[at++] >= 0xE0;
        while (leads && at < more.size && ((uint8_t)more.bytes[at] & 0xC0) == 0x80)
            at++;
        more = qd_view_from(more, at);
    }
}
