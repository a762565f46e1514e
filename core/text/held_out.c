#include "core/text/held_out.h"

#include <utf8proc.h>

#include "core/base/hash.h"
#include "core/base/json.h"
#include "core/base/memory.h"

enum { PASSAGE_BYTES = 200 }; /* a shorter input, such as "none", does not tie rows together */

static uint64_t hash_of(const void *bytes, size_t size) {
    qd_digest digest = qd_hash(bytes, size);
    digest.hex[16] = '\0';
    return strtoull(digest.hex, NULL, 16);
}

/* Copies of a text often differ in their white space or their Unicode form alone. Characters are
 * decomposed one by one, since sorting their marks as well can take quadratic time. */
static void add_words(qd_text *to, qd_view text) {
    enum { LONGEST = 18 }; /* decomposition, that of U+FDFA */
    bool parted = true;
    while (text.size) {
        int32_t point, points[LONGEST];
        size_t size = qd_view_character(text, &point);
        text = qd_view_from(text, size ? size : 1);
        utf8proc_ssize_t count = utf8proc_decompose_char(
            point, points, LONGEST, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT, NULL);
        for (utf8proc_ssize_t i = 0; i < count && i < LONGEST; i++) {
            if (points[i] > ' ') {
                uint8_t bytes[5] = " ";
                size_t length = 1 + (size_t)utf8proc_encode_char(points[i], bytes + 1);
                qd_text_add(
                    to, qd_view_from((qd_view){(const char *)bytes, length}, !parted || !to->size));
            }
            parted = points[i] <= ' ';
        }
    }
}

static void spell_whole(const qd_corpus_row *row, qd_text *to) {
    const json_t *messages = row->text.size ? NULL : row->conversation.messages;
    qd_text_add(to, qd_text_view(&row->text));
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        QD_AUTOFREE char *content =
            json_dumps(json_object_get(message, "content"), JSON_ENCODE_ANY);
        qd_text_add(to, qd_view_member(message, "role"));
        qd_text_add(to, qd_view_of(content));
    }
}

static void spell_opening(const qd_corpus_row *row, qd_text *to) {
    const json_t *question = qd_json_find(row->conversation.messages, "role", "user");
    add_words(to, json_string_length(row->passage) >= PASSAGE_BYTES
                      ? qd_view_string(row->passage)
                      : qd_view_member(question, "content"));
}

static void spell_prompt(const qd_corpus_row *row, qd_text *to) {
    json_auto_t *turns = qd_conversation_prompt(row->conversation.messages);
    for (size_t i = 0; i < json_array_size(turns); i++)
        add_words(to, qd_view_member(json_array_get(turns, i), "content"));
    if (!to->size)
        add_words(to, qd_text_view(row->prompt.size ? &row->prompt : &row->text));
}

/* A row that lacks what `key` asks for goes by the next finer one. */
static uint64_t hash_row(const qd_corpus_row *row, qd_split_key key) {
    if (row->ids.count) {
        size_t count = key != QD_BY_WHOLE_ROW && row->prompt_ids ? row->prompt_ids : row->ids.count;
        return hash_of(row->ids.ids, count * sizeof *row->ids.ids);
    }
    qd_text text = {0};
    if (key == QD_BY_OPENING)
        spell_opening(row, &text);
    if (!text.size && key != QD_BY_WHOLE_ROW)
        spell_prompt(row, &text);
    if (!text.size)
        spell_whole(row, &text);
    uint64_t hash = hash_of(qd_text_view(&text).bytes, text.size);
    free(text.bytes);
    return hash;
}

/* The lowest tenth of all hashes is held out. Reading stops once both parts have a row; a corpus
 * too small for that holds out its lowest hash, unless that is its only one. */
static bool find_bound(qd_split *split, qd_corpus *corpus, qd_error *err) {
    const uint64_t tenth = UINT64_MAX / 10;
    uint64_t lowest = UINT64_MAX, highest = 0;
    qd_corpus_row row = {0};
    bool ok = true, both = false;
    for (int32_t i = 0; ok && !both && i < qd_corpus_size(corpus); i++) {
        ok = qd_corpus_read(corpus, i, &row, err);
        if (!ok || qd_row_is_empty(&row))
            continue;
        uint64_t hash = hash_row(&row, split->key);
        lowest = hash < lowest ? hash : lowest;
        highest = hash > highest ? hash : highest;
        both = lowest < tenth && highest >= tenth;
    }
    qd_row_free(&row);
    split->held_out_below = both ? tenth : lowest < highest ? lowest + 1 : 0;
    return ok;
}

bool qd_split_find(qd_split *split, qd_corpus *corpus, bool by_whole_row, qd_error *err) {
    split->key = by_whole_row ? QD_BY_WHOLE_ROW : QD_BY_OPENING;
    if (!find_bound(split, corpus, err))
        return false;
    if (split->held_out_below || by_whole_row)
        return true;
    split->key = QD_BY_PROMPT;
    return find_bound(split, corpus, err);
}

bool qd_split_holds_out(qd_split split, const qd_corpus_row *row) {
    return hash_row(row, split.key) < split.held_out_below;
}
