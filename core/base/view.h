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
} qd_view;

/* Owned, growing bytes. Start it zeroed, and free `bytes`. */
typedef struct {
    char *bytes;
    size_t size, capacity;
} qd_text;

/* For string literals. */
#define QD_VIEW(literal) ((qd_view){literal, sizeof(literal) - 1})

static inline qd_view qd_view_of(const char *text) {
    return (qd_view){text, strlen(text)};
}

static inline qd_view qd_view_cut(qd_view view, size_t start, size_t end) {
    return (qd_view){view.bytes + start, end - start};
}

static inline qd_view qd_view_from(qd_view view, size_t start) {
    return qd_view_cut(view, start, view.size);
}

static inline bool qd_view_starts(qd_view view, qd_view start) {
    return view.size >= start.size && memcmp(view.bytes, start.bytes, start.size) == 0;
}

static inline bool qd_view_ends(qd_view view, qd_view end) {
    return view.size >= end.size && qd_view_starts(qd_view_from(view, view.size - end.size), end);
}

/* Where `part` first is, or NULL. */
static inline const char *qd_view_find(qd_view view, qd_view part) {
    return memmem(view.bytes, view.size, part.bytes, part.size);
}

/* Without `start`, if it begins with that. */
static inline qd_view qd_view_after(qd_view view, qd_view start) {
    return qd_view_from(view, qd_view_starts(view, start) ? start.size : 0);
}

/* Without ASCII white space at that side. */
qd_view qd_view_trim_start(qd_view view);
qd_view qd_view_trim_end(qd_view view);

static inline qd_view qd_view_trim(qd_view view) {
    return qd_view_trim_start(qd_view_trim_end(view));
}

static inline qd_view qd_text_view(const qd_text *text) {
    return (qd_view){text->bytes ? text->bytes : "", text->size};
}

/* A JSON string, or an object's string member; empty where there is none. */
qd_view qd_view_string(const json_t *value);
qd_view qd_view_member(const json_t *object, const char *key);

/* The first character's size in bytes, with its code point in *point; 0 if it is not UTF-8. */
size_t qd_view_character(qd_view view, int32_t *point);
/* How many bytes at the start are valid UTF-8. */
size_t qd_view_valid(qd_view view);

void qd_text_add(qd_text *text, qd_view more);
/* Adds `more` with each `old` in it, which is not empty, changed to `replacement`. */
void qd_text_add_replacing(qd_text *text, qd_view more, qd_view old, qd_view replacement);
/* Adds `more` with U+FFFD in place of each broken character. */
void qd_text_add_mended(qd_text *text, qd_view more);
