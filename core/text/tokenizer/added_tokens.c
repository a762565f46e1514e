#include "core/text/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include "core/base/memory.h"

enum { ENDS_HERE = 256 };

void qd_added_tokens_add(qd_added_tokens *added, qd_view content, qd_added_token token) {
    if (!content.size)
        return;
    added->first_bytes[(uint8_t)content.bytes[0]] = true;
    int32_t node = 0;
    for (size_t i = 0; i < content.size; i++) {
        int32_t child = qd_id_map_get(&added->edges, node, (uint8_t)content.bytes[i]);
        if (child < 0) {
            child = (int32_t)added->edges.count + 1;
            qd_id_map_set(&added->edges, node, (uint8_t)content.bytes[i], child);
        }
        node = child;
    }
    qd_id_map_set(&added->edges, node, ENDS_HERE, (int32_t)added->count);
    added->items = qd_grow(added->items, &added->capacity, added->count + 1, sizeof token);
    added->items[added->count++] = token;
}

void qd_added_tokens_free(qd_added_tokens *added) {
    free(added->edges.slots);
    free(added->items);
}

/* The longest token at `start`, or NULL. */
static const qd_added_token *match(const qd_added_tokens *added, qd_view text, size_t start,
                                   size_t *end) {
    const qd_added_token *longest = NULL;
    int32_t node = 0;
    for (size_t at = start; at < text.size;) {
        node = qd_id_map_get(&added->edges, node, (uint8_t)text.bytes[at++]);
        if (node < 0)
            break;
        int32_t index = qd_id_map_get(&added->edges, node, ENDS_HERE);
        if (index >= 0) {
            longest = &added->items[index];
            *end = at;
        }
    }
    return longest;
}

static bool is_space(int32_t point) {
    utf8proc_category_t kind = utf8proc_category(point);
    return (point >= '\t' && point <= '\r') || point == 0x85 ||
           (kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP);
}

/* Letters, marks, digits, connectors and joiners. */
static bool is_word(int32_t point) {
    utf8proc_category_t kind = utf8proc_category(point);
    return (kind >= UTF8PROC_CATEGORY_LU && kind <= UTF8PROC_CATEGORY_NL) ||
           kind == UTF8PROC_CATEGORY_PC || point == 0x200C || point == 0x200D;
}

/* The size of the character that starts at `at` if it is of this kind, and else 0. */
static size_t size_after(qd_view text, size_t at, bool (*is_kind)(int32_t)) {
    int32_t point;
    size_t size = qd_view_character(qd_view_from(text, at), &point);
    return size && is_kind(point) ? size : 0;
}

/* The same for the character that ends at `at`. */
static size_t size_before(qd_view text, size_t at, bool (*is_kind)(int32_t)) {
    while (at > 0)
        if (((uint8_t)text.bytes[--at] & 0xC0) != 0x80)
            return size_after(text, at, is_kind);
    return 0;
}

int32_t qd_added_tokens_next(const qd_added_tokens *added, qd_view whole, qd_view *rest,
                             qd_view *before) {
    size_t from = whole.size - rest->size;
    for (size_t start = from; added->count && start < whole.size; start++) {
        size_t end = start;
        const qd_added_token *token = added->first_bytes[(uint8_t)whole.bytes[start]]
                                          ? match(added, whole, start, &end)
                                          : NULL;
        if (!token)
            continue;
        if (token->single_word &&
            (size_before(whole, start, is_word) || size_after(whole, end, is_word))) {
            start = end - 1;
            continue;
        }
        size_t size;
        while (token->lstrip && start > from && (size = size_before(whole, start, is_space)))
            start -= size;
        while (token->rstrip && (size = size_after(whole, end, is_space)))
            end += size;
        *before = qd_view_cut(whole, from, start);
        *rest = qd_view_from(whole, end);
        return token->id;
    }
    *before = *rest;
    *rest = qd_view_from(whole, whole.size);
    return -1;
}
