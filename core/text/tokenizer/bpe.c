#include "core/text/tokenizer/bpe.h"

#include <stdio.h>

#include "core/base/memory.h"
#include "core/text/tokenizer/id_map.h"
#include "core/text/tokenizer/spec.h"

enum { CACHE_BITS = 16, CACHED_BYTES = 30, CACHED_IDS = 8 };

/* One cache line. A word takes the place of whichever word had its slot. */
typedef struct {
    uint8_t size, count;
    char word[CACHED_BYTES];
    int32_t ids[CACHED_IDS];
} cached_word;

/* A word being merged is a linked list of these. */
typedef struct {
    int32_t id;
    int32_t rank; /* of its merge with the next symbol; -1: none */
    int32_t previous, next;
} symbol;

typedef struct {
    size_t start, size;
} extent;

struct qd_bpe {
    int32_t size;
    extent *extents; /* by id, within `spellings` */
    qd_text spellings;

    bool byte_level, fuse_unknown;
    bool merges_cross_spaces; /* whether a metaspace can join the character before it */
    int32_t unknown;          /* -1: what has no token is dropped */
    int32_t byte_ids[256];    /* the alphabet if byte-level, else the byte fallback; -1: none */
    qd_id_map character_ids;  /* by (code point, 0) */
    qd_id_map ranks;          /* by (left id, right id) */
    int32_t *merged_ids;      /* by rank */
    json_t *whole_words;      /* with ignore_merges: ids by their bytes */

    cached_word *cache;
    symbol *symbols;
    uint64_t *heap; /* rank << 32 | position, least first */
    size_t symbol_capacity, heap_count, heap_capacity;
};

/* Byte-level files spell a printable byte as itself, and the other 68 as U+0100 onwards. */
static int byte_of_letter(int32_t point) {
    if (point < 0x100)
        return (point > ' ' && point < 0x7F) || (point > 0xA0 && point != 0xAD) ? point : -1;
    int index = point - 0x100;
    if (index <= ' ')
        return index;
    if (index < 67)
        return index - 33 + 0x7F;
    return index == 67 ? 0xAD : -1;
}

json_t *qd_byte_level_name(qd_view bytes) {
    QD_AUTOFREE char *name = QD_NEW(char, 2 * bytes.size + 1);
    char *end = name;
    for (size_t i = 0; i < bytes.size; i++) {
        int byte = (uint8_t)bytes.bytes[i], point = byte_of_letter(byte) < 0 ? 0x100 : byte;
        while (byte_of_letter(point) != byte)
            point++;
        if (point >= 0x80)
            *end++ = (char)(0xC0 | point >> 6);
        *end++ = (char)(point < 0x80 ? point : 0x80 | (point & 0x3F));
    }
    return json_string(name);
}

static void add_byte_level_token(qd_bpe *bpe, qd_view name, int32_t id) {
    size_t start = bpe->spellings.size;
    for (size_t at = 0; at < name.size;) {
        int32_t point;
        at += qd_view_character(qd_view_from(name, at), &point);
        int byte = byte_of_letter(point);
        if (byte < 0) { /* no text can reach this token, and it decodes as it is written */
            bpe->spellings.size = start;
            qd_text_add(&bpe->spellings, name);
            return;
        }
        qd_text_add(&bpe->spellings, (qd_view){&(char){(char)byte}, 1});
    }
    qd_view bytes = qd_view_from(qd_text_view(&bpe->spellings), start);
    if (bytes.size == 1)
        bpe->byte_ids[(uint8_t)bytes.bytes[0]] = id;
    if (bpe->whole_words)
        json_object_setn_new_nocheck(bpe->whole_words, bytes.bytes, bytes.size, json_integer(id));
}

static void add_character_token(qd_bpe *bpe, qd_view name, int32_t id) {
    qd_view space = QD_VIEW(QD_METASPACE);
    int32_t point;
    if (name.size && qd_view_character(name, &point) == name.size)
        qd_id_map_set(&bpe->character_ids, point, 0, id);
    if (bpe->whole_words)
        json_object_set_new(bpe->whole_words, name.bytes, json_integer(id));
    qd_text_add_replacing(&bpe->spellings, name, space, QD_VIEW(" "));
    while (qd_view_starts(name, space))
        name = qd_view_from(name, space.size);
    bpe->merges_cross_spaces |= strstr(name.bytes, QD_METASPACE) != NULL;
}

static void add_byte_fallback(qd_bpe *bpe, const json_t *vocab) {
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        int32_t id = bpe->byte_ids[byte] = qd_token_id(json_object_get(vocab, name));
        if (id < 0)
            continue;
        bpe->extents[id] = (extent){bpe->spellings.size, 1};
        qd_text_add(&bpe->spellings, (qd_view){&(char){(char)byte}, 1});
    }
}

static bool read_vocabulary(qd_bpe *bpe, json_t *vocab, qd_error *err) {
    const char *name;
    json_t *value;
    json_object_foreach (vocab, name, value) {
        int32_t id = qd_token_id(value);
        if (id < 0)
            return qd_fail(err, QD_INVALID,
                           "The tokenizer's vocabulary has no valid id for \"%.80s\". Download the "
                           "tokenizer again.",
                           name);
        bpe->size = id < bpe->size ? bpe->size : id + 1;
    }
    if (!bpe->size)
        return qd_fail(err, QD_INVALID, "The tokenizer has no vocabulary. Download it again.");
    bpe->extents = QD_NEW(extent, bpe->size);
    json_object_foreach (vocab, name, value) {
        int32_t id = qd_token_id(value);
        size_t start = bpe->spellings.size;
        if (bpe->byte_level)
            add_byte_level_token(bpe, (qd_view){name, strlen(name)}, id);
        else
            add_character_token(bpe, (qd_view){name, strlen(name)}, id);
        bpe->extents[id] = (extent){start, bpe->spellings.size - start};
    }
    return true;
}

/* A merge is "left right" or ["left", "right"]. Joins the two, and gives the left one's size. */
static size_t join_merge(qd_text *joined, const json_t *merge) {
    joined->size = 0;
    const char *line = json_string_value(merge);
    if (line) {
        qd_text_add_replacing(joined, (qd_view){line, strlen(line)}, QD_VIEW(" "), QD_VIEW(""));
        return strcspn(line, " ");
    }
    const char *left = "";
    const char *right = "";
    json_unpack((json_t *)merge, "[ss]", &left, &right);
    qd_text_add(joined, (qd_view){left, strlen(left)});
    qd_text_add(joined, (qd_view){right, strlen(right)});
    return strlen(left);
}

static int32_t id_of(const json_t *vocab, qd_view name) {
    return qd_token_id(json_object_getn(vocab, name.bytes, name.size));
}

static bool read_merges(qd_bpe *bpe, const json_t *merges, const json_t *vocab, qd_error *err) {
    bpe->merged_ids = QD_NEW(int32_t, json_array_size(merges));
    qd_text joined = {0};
    bool ok = json_is_array(merges) ||
              qd_fail(err, QD_INVALID, "The tokenizer has no merges. Download it again.");
    for (size_t rank = 0; ok && rank < json_array_size(merges); rank++) {
        size_t middle = join_merge(&joined, json_array_get(merges, rank));
        qd_view name = qd_text_view(&joined);
        int32_t left = id_of(vocab, qd_view_cut(name, 0, middle));
        int32_t right = id_of(vocab, qd_view_from(name, middle));
        bpe->merged_ids[rank] = id_of(vocab, name);
        if (left >= 0 && right >= 0 && bpe->merged_ids[rank] >= 0)
            qd_id_map_set(&bpe->ranks, left, right, (int32_t)rank);
        else
            ok = qd_fail(err, QD_INVALID,
                         "The tokenizer's merge %zu (\"%.*s\") is not a pair of tokens that joins "
                         "into a third. Take the merges and the vocabulary from the same model.",
                         rank + 1, name.size < 80 ? (int)name.size : 80, name.bytes);
    }
    free(joined.bytes);
    return ok;
}

static bool check_settings(const json_t *spec, qd_error *err) {
    const char *type = qd_json_string(spec, "type");
    if (type && strcmp(type, "BPE") != 0)
        return qd_tokenizer_refuse(err, "model", type);
    if (qd_json_real(spec, "dropout") != 0)
        return qd_tokenizer_refuse(err, "setting", "dropout");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < QD_COUNT(affixes); i++)
        if (qd_view_member(spec, affixes[i]).size)
            return qd_tokenizer_refuse(err, "setting", affixes[i]);
    return true;
}

qd_bpe *qd_bpe_new(json_t *spec, bool byte_level, qd_error *err) {
    json_t *vocab = json_object_get(spec, "vocab");
    qd_bpe *bpe = QD_NEW(qd_bpe, 1);
    bpe->byte_level = byte_level;
    bpe->fuse_unknown = qd_json_flag(spec, "fuse_unk");
    bpe->unknown = id_of(vocab, qd_view_member(spec, "unk_token"));
    bpe->whole_words = qd_json_flag(spec, "ignore_merges") ? json_object() : NULL;
    bpe->cache = QD_NEW(cached_word, 1 << CACHE_BITS);
    memset(bpe->byte_ids, -1, sizeof bpe->byte_ids);
    if (!check_settings(spec, err) || !read_vocabulary(bpe, vocab, err) ||
        !read_merges(bpe, json_object_get(spec, "merges"), vocab, err)) {
        qd_bpe_free(bpe);
        return NULL;
    }
    if (!byte_level && qd_json_flag(spec, "byte_fallback"))
        add_byte_fallback(bpe, vocab);
    bpe->merges_cross_spaces |=
        bpe->whole_words || bpe->unknown < 0 || id_of(vocab, QD_VIEW(QD_METASPACE)) < 0;
    return bpe;
}

void qd_bpe_free(qd_bpe *bpe) {
    if (!bpe)
        return;
    free(bpe->extents);
    free(bpe->spellings.bytes);
    free(bpe->character_ids.slots);
    free(bpe->ranks.slots);
    free(bpe->merged_ids);
    json_decref(bpe->whole_words);
    free(bpe->cache);
    free(bpe->symbols);
    free(bpe->heap);
    free(bpe);
}

int32_t qd_bpe_size(const qd_bpe *bpe) {
    return bpe->size;
}

qd_view qd_bpe_bytes(const qd_bpe *bpe, int32_t id) {
    if (id < 0 || id >= bpe->size)
        return QD_VIEW("");
    return (qd_view){qd_text_view(&bpe->spellings).bytes + bpe->extents[id].start,
                     bpe->extents[id].size};
}

static void heap_push(qd_bpe *bpe, uint64_t entry) {
    size_t at = bpe->heap_count++;
    if (at == bpe->heap_capacity)
        bpe->heap = qd_grow(bpe->heap, &bpe->heap_capacity, at + 1, sizeof entry);
    for (; at && bpe->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        bpe->heap[at] = bpe->heap[(at - 1) / 2];
    bpe->heap[at] = entry;
}

static uint64_t heap_pop(qd_bpe *bpe) {
    uint64_t *heap = bpe->heap;
    size_t count = --bpe->heap_count;
    uint64_t least = heap[0];
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += heap[child + 1] < heap[child];
        if (heap[child] >= heap[count])
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    return least;
}

/* Queues the merge of a symbol with the next one, if there is one. */
static void offer(qd_bpe *bpe, int32_t at, int32_t count) {
    symbol *left = &bpe->symbols[at];
    left->rank =
        left->next < count ? qd_id_map_get(&bpe->ranks, left->id, bpe->symbols[left->next].id) : -1;
    if (left->rank >= 0)
        heap_push(bpe, (uint64_t)left->rank << 32 | (uint64_t)at);
}

/* Applies the merges to `ids` in place, lowest rank and then leftmost first. Gives their count. */
static size_t merge(qd_bpe *bpe, int32_t *ids, int32_t count) {
    bpe->symbols = qd_grow(bpe->symbols, &bpe->symbol_capacity, (size_t)count + 1, sizeof(symbol));
    symbol *symbols = bpe->symbols;
    for (int32_t i = count; i-- > 0;) {
        symbols[i] = (symbol){ids[i], -1, i - 1, i + 1};
        offer(bpe, i, count);
    }
    while (bpe->heap_count) {
        uint64_t entry = heap_pop(bpe);
        int32_t at = (int32_t)(entry & UINT32_MAX);
        symbol *left = &symbols[at];
        if (left->rank != (int32_t)(entry >> 32)) /* one of the pair has merged since */
            continue;
        symbols[left->next].rank = -1;
        left->id = bpe->merged_ids[left->rank];
        left->next = symbols[left->next].next;
        symbols[left->next].previous = at;
        offer(bpe, at, count);
        if (left->previous >= 0)
            offer(bpe, left->previous, count);
    }
    size_t kept = 0;
    for (int32_t at = 0; at < count; at = symbols[at].next)
        ids[kept++] = symbols[at].id;
    return kept;
}

/* Appends the ids of bytes, if all of them have one. */
static bool add_bytes(const qd_bpe *bpe, qd_view bytes, qd_tokens *tokens) {
    for (size_t i = 0; i < bytes.size; i++)
        if (bpe->byte_ids[(uint8_t)bytes.bytes[i]] < 0)
            return false;
    for (size_t i = 0; i < bytes.size; i++)
        qd_tokens_add(tokens, &bpe->byte_ids[(uint8_t)bytes.bytes[i]], 1);
    return true;
}

/* Appends the ids that merging starts from: one for each byte, or for each character. */
static void add_letters(const qd_bpe *bpe, qd_view word, qd_tokens *tokens) {
    bool after_unknown = false;
    while (word.size) {
        int32_t point = 0;
        size_t size = bpe->byte_level ? 1 : qd_view_character(word, &point);
        int32_t id = qd_id_map_get(&bpe->character_ids, point, 0);
        bool unknown = id < 0 && !add_bytes(bpe, qd_view_cut(word, 0, size), tokens);
        if (unknown && !(after_unknown && bpe->fuse_unknown))
            id = bpe->unknown;
        if (id >= 0)
            qd_tokens_add(tokens, &id, 1);
        after_unknown = unknown;
        word = qd_view_from(word, size);
    }
}

static void encode_uncached(qd_bpe *bpe, qd_view word, qd_tokens *tokens) {
    int32_t whole = id_of(bpe->whole_words, word);
    if (whole >= 0) {
        qd_tokens_add(tokens, &whole, 1);
        return;
    }
    size_t start = tokens->count;
    add_letters(bpe, word, tokens);
    if (tokens->count > start + 1)
        tokens->count = start + merge(bpe, tokens->ids + start, (int32_t)(tokens->count - start));
}

static void encode_word(qd_bpe *bpe, qd_view word, qd_tokens *tokens) {
    if (word.size > CACHED_BYTES) {
        encode_uncached(bpe, word, tokens);
        return;
    }
    uint64_t hash = 0;
    for (size_t i = 0; i < word.size; i++)
        hash = (hash + (uint8_t)word.bytes[i] + 1) * 0x9E3779B97F4A7C15ULL;
    cached_word *slot = &bpe->cache[hash >> (64 - CACHE_BITS)];
    if (slot->size == word.size && memcmp(slot->word, word.bytes, word.size) == 0) {
        qd_tokens_add(tokens, slot->ids, slot->count);
        return;
    }
    size_t start = tokens->count;
    encode_uncached(bpe, word, tokens);
    size_t count = tokens->count - start;
    if (!count || count > CACHED_IDS)
        return;
    slot->size = (uint8_t)word.size;
    slot->count = (uint8_t)count;
    memcpy(slot->word, word.bytes, word.size);
    memcpy(slot->ids, tokens->ids + start, count * sizeof *slot->ids);
}

void qd_bpe_encode(qd_bpe *bpe, qd_view word, qd_tokens *tokens) {
    /* Llama 2 treats a whole text as one word. Cutting it where no merge can cross gives the same
     * ids, and lets the cache work. */
    qd_view space = QD_VIEW(QD_METASPACE);
    size_t start = 0;
    for (size_t at = 0; !bpe->byte_level && !bpe->merges_cross_spaces && at < word.size; at++) {
        if (!qd_view_starts(qd_view_from(word, at), space))
            continue;
        encode_word(bpe, qd_view_cut(word, start, at), tokens);
        start = at;
        while (qd_view_starts(qd_view_from(word, at), space))
            at += space.size;
    }
    encode_word(bpe, qd_view_from(word, start), tokens);
}
