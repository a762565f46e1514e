#include "core/text/span.h"

#include <utf8proc.h>

#include "core/base/memory.h"

qd_span qd_span_member(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return (qd_span){json_is_string(value) ? json_string_value(value) : "",
                     json_string_length(value)};
}

size_t qd_span_character(qd_span span, int32_t *point) {
    utf8proc_ssize_t size =
        utf8proc_iterate((const uint8_t *)span.bytes, (utf8proc_ssize_t)span.size, point);
    return size < 0 ? 0 : (size_t)size;
}

size_t qd_span_valid(qd_span span) {
    size_t at = 0;
    while (at < span.size) {
        if ((uint8_t)span.bytes[at] < 0x80) {
            at++;
            continue;
        }
        int32_t point;
        size_t size = qd_span_character(qd_span_from(span, at), &point);
        if (!size)
            break;
        at += size;
    }
    return at;
}

void qd_text_add(qd_text *text, qd_span more) {
    text->bytes = qd_grow(text->bytes, &text->capacity, text->size + more.size, 1);
    memcpy(text->bytes + text->size, more.bytes, more.size);
    text->size += more.size;
}

void qd_text_add_replacing(qd_text *text, qd_span more, qd_span old, qd_span replacement) {
    const char *found;
    while ((found = memmem(more.bytes, more.size, old.bytes, old.size))) {
        size_t before = (size_t)(found - more.bytes);
        qd_text_add(text, qd_span_cut(more, 0, before));
        qd_text_add(text, replacement);
        more = qd_span_from(more, before + old.size);
    }
    qd_text_add(text, more);
}

void qd_text_add_mended(qd_text *text, qd_span more) {
    for (;;) {
        size_t at = qd_span_valid(more);
        qd_text_add(text, qd_span_cut(more, 0, at));
        if (at == more.size)
            return;
        qd_text_add(text, QD_SPAN("\uFFFD"));
        /* A character that was cut short counts once, however many of its bytes are there. */
        bool leads = (uint8_t)more.bytes[at++] >= 0xE0;
        while (leads && at < more.size && ((uint8_t)more.bytes[at] & 0xC0) == 0x80)
            at++;
        more = qd_span_from(more, at);
    }
}
