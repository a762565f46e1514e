#include "core/export/config_text.h"

#include <ctype.h>
#include <fnmatch.h>

#include "core/base/memory.h"

/* An object's member whose value is a string. The views are without the quotes. */
typedef struct {
    qd_view key, value;
    size_t start, end;
} member;

static size_t after_space(qd_view text, size_t at) {
    while (at < text.size && isspace((unsigned char)text.bytes[at]))
        at++;
    return at;
}

static bool is_at(qd_view text, size_t at, char byte) {
    return at < text.size && text.bytes[at] == byte;
}

/* Moves *at from a string's opening quote to just past its closing one. */
static qd_view pass_string(qd_view text, size_t *at) {
    size_t start = *at + 1, end = start;
    while (end < text.size && text.bytes[end] != '"')
        end += text.bytes[end] == '\\' && end + 1 < text.size ? 2 : 1;
    *at = end + (end < text.size);
    return qd_view_cut(text, start, end);
}

/* Finds the first after m->end, at any depth. */
static bool next_member(qd_view text, member *m) {
    for (size_t at = m->end; at < text.size;) {
        if (text.bytes[at] != '"') {
            at++;
            continue;
        }
        m->start = at;
        m->key = pass_string(text, &at);
        size_t colon = after_space(text, at);
        m->end = after_space(text, colon + 1);
        if (is_at(text, colon, ':') && is_at(text, m->end, '"')) {
            m->value = pass_string(text, &m->end);
            return true;
        }
    }
    return false;
}

static bool is_private(member m) {
    enum { LONGEST_KEY = 100, HUB_TOKEN_BYTES = 37 };
    static const char *const always[] = {"*name_or_path", "use_auth_token", "hf_token"};
    static const char *const if_path[] = {"*_file", "*_path", "*_dir"};
    QD_AUTOFREE char *key =
        qd_format("%.*s", (int)(m.key.size < LONGEST_KEY ? m.key.size : 0), m.key.bytes);
    bool is_path =
        memchr(m.value.bytes, '/', m.value.size) || memchr(m.value.bytes, '\\', m.value.size);
    bool found = m.value.size == HUB_TOKEN_BYTES && qd_view_starts(m.value, QD_VIEW("hf_"));
    for (size_t i = 0; i < QD_COUNT(always); i++)
        found |= fnmatch(always[i], key, 0) == 0;
    for (size_t i = 0; is_path && i < QD_COUNT(if_path); i++)
        found |= fnmatch(if_path[i], key, 0) == 0;
    return found;
}

/* Takes white space off the end, and then `byte` if that is last. */
static void drop_last(qd_text *text, char byte) {
    text->size = qd_view_trim_end(qd_text_view(text)).size;
    text->size -= text->size && text->bytes[text->size - 1] == byte;
}

void qd_config_text_add_public(qd_text *out, qd_view config) {
    size_t copied = 0;
    for (member m = {0}; next_member(config, &m);) {
        if (!is_private(m))
            continue;
        qd_text_add(out, qd_view_cut(config, copied, m.start));
        size_t next = after_space(config, m.end);
        bool last = !is_at(config, next, ',');
        if (last)
            drop_last(out, ',');
        copied = last ? m.end : after_space(config, next + 1);
    }
    qd_text_add(out, qd_view_from(config, copied));
}

void qd_config_text_add_untagged(qd_text *out, qd_view config) {
    const qd_view tag = QD_VIEW("__float__");
    size_t copied = 0;
    for (member m = {0}; next_member(config, &m);) {
        if (m.key.size != tag.size || !qd_view_starts(m.key, tag))
            continue;
        size_t close = after_space(config, m.end);
        qd_view before = qd_view_trim_end(qd_view_cut(config, copied, m.start));
        if (!is_at(before, before.size - 1, '{') || !is_at(config, close, '}'))
            continue;
        qd_text_add(out, qd_view_cut(before, 0, before.size - 1));
        qd_text_add(out, m.value);
        copied = close + 1;
    }
    qd_text_add(out, qd_view_from(config, copied));
}
