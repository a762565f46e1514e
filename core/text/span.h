/* Pieces of UTF-8 text, which may hold NUL and are not terminated. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Borrowed bytes. */
typedef struct {
    const char *bytes;
    size_t size;
} qd_span;

/* Owned, growing bytes. Start it zeroed, and free `bytes`. */
typedef struct {
    char *bytes;
    size_t size, capacity;
} qd_text;

/* For string literals. */
#define QD_SPAN(literal) ((qd_span){literal, sizeof(literal) - 1})

static inline qd_span qd_span_cut(qd_span span, size_t start, size_t end) {
    return (qd_span){span.bytes + start, end - start};
}

static inline qd_span qd_span_from(qd_span span, size_t start) {
    return qd_span_cut(span, start, span.size);
}

static inline bool qd_span_starts(qd_span span, qd_span start) {
    return span.size >= start.size && memcmp(span.bytes, start.bytes, start.size) == 0;
}

static inline qd_span qd_text_span(const qd_text *text) {
    return (qd_span){text->bytes ? text->bytes : "", text->size};
}

/* An object's string member; empty where there is none. */
qd_span qd_span_member(const json_t *object, const char *key);

/* The first character's size in bytes, with its code point in *point; 0 if it is not UTF-8. */
size_t qd_span_character(qd_span span, int32_t *point);
/* How many bytes at the start are valid UTF-8. */
size_t qd_span_valid(qd_span span);

void qd_text_add(qd_text *text, qd_span more);
/* Adds `more` with each `old` in it, which is not empty, changed to `replacement`. */
void qd_text_add_replacing(qd_text *text, qd_span more, qd_span old, qd_span replacement);
/* Adds `more` with U+FFFD in place of each broken character. */
void qd_text_add_mended(qd_text *text, qd_span more);
