#include "core/text/tokenizer/ranked_files.h"

#include <math.h>

#include "core/base/hash.h"
#include "core/base/lines.h"
#include "core/base/memory.h"
#include "core/text/tokenizer/bpe.h"
#include "core/text/tokenizer/spec.h"

enum { MOST_TOKENS = 1 << 21, MOST_MERGES = 1 << 22, LONGEST_TOKEN = 256 };

/* `ranked` lists the tokens that merges make, the earliest first. */
static bool add_merges(json_t *model, const json_t *ranked, qd_error *err) {
    json_t *vocab = json_object_get(model, "vocab"), *merges = json_array(), *token;
    json_object_set_new(model, "merges", merges);
    size_t i;
    json_array_foreach (ranked, i, token) {
        qd_view name = qd_view_string(token);
        if (name.size > LONGEST_TOKEN || json_array_size(merges) > MOST_MERGES)
            return qd_fail(err, QD_TOO_LARGE,
                           "The tokenizer has a token of over %d bytes, or over %d merges. Add the "
                           "model's tokenizer.json.",
                           LONGEST_TOKEN, MOST_MERGES);
        for (size_t cut = 1; cut < name.size; cut++)
            if (json_object_getn(vocab, name.bytes, cut) &&
                json_object_getn(vocab, name.bytes + cut, name.size - cut))
                json_array_append_new(merges, json_pack("[s%, s%]", name.bytes, cut,
                                                        name.bytes + cut, name.size - cut));
    }
    return true;
}

static void add_token(json_t *spec, json_t *name, size_t id, bool added, bool special) {
    json_object_setn_new(json_object_get(json_object_get(spec, "model"), "vocab"),
                         json_string_value(name), json_string_length(name),
                         json_integer((json_int_t)id));
    if (added)
        json_array_append_new(json_object_get(spec, "added_tokens"),
                              json_pack("{s:O, s:I, s:b}", "content", name, "id", (json_int_t)id,
                                        "special", special));
}

/* One field of a Protocol Buffers message: a varint of its number times 8 plus its kind, and then a
 * varint, 8 bytes, a varint's worth of bytes, or 4 bytes, for the kinds 0, 1, 2 and 5. */
typedef struct {
    qd_view rest;
    uint64_t number, value;
    qd_view bytes;
    bool broken;
} field;

static uint64_t take_varint(field *f) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && f->rest.size; shift += 7) {
        uint8_t byte = (uint8_t)*f->rest.bytes;
        f->rest = qd_view_from(f->rest, 1);
        value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return value;
    }
    f->broken = true;
    return 0;
}

static bool next_field(field *f) {
    if (!f->rest.size)
        return false;
    uint64_t tag = take_varint(f), kind = tag % 8;
    f->number = tag / 8;
    f->value = kind == 0 || kind == 2 ? take_varint(f) : 0;
    uint64_t size = kind == 0 ? 0 : kind == 1 ? 8 : kind == 2 ? f->value : kind == 5 ? 4 : SIZE_MAX;
    f->broken |= size > f->rest.size;
    f->bytes = qd_view_cut(f->rest, 0, f->broken ? 0 : size);
    f->rest = qd_view_from(f->rest, f->bytes.size);
    return !f->broken;
}

static field field_of(qd_view message, uint64_t number, uint64_t fallback) {
    for (field f = {message}; next_field(&f);)
        if (f.number == number)
            return f;
    return (field){.value = fallback, .bytes = QD_VIEW("")};
}

/* The numbers of sentencepiece_model.proto. */
enum { PIECES = 1, TRAINER = 2, NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { NORMAL = 1, UNKNOWN = 2, CONTROL = 3, USER_DEFINED = 4 };
enum { MODEL_TYPE = 3, BPE = 2, SPACE_AS_SUFFIX = 24, BYTE_FALLBACK = 35 };
enum { CHARACTER_MAP = 2, DUMMY_PREFIX = 3, REMOVE_SPACES = 4, ESCAPE_SPACES = 5 };

static const char *unimplemented(qd_view trainer, qd_view normalizer) {
    return field_of(trainer, MODEL_TYPE, 1).value != BPE       ? "model_type"
           : field_of(trainer, SPACE_AS_SUFFIX, 0).value       ? "treat_whitespace_as_suffix"
           : field_of(normalizer, CHARACTER_MAP, 0).bytes.size ? "precompiled_charsmap"
           : field_of(normalizer, REMOVE_SPACES, 1).value      ? "remove_extra_whitespaces"
           : !field_of(normalizer, ESCAPE_SPACES, 1).value     ? "escape_whitespaces"
                                                               : NULL;
}

typedef struct {
    json_t *name;
    float score;
    size_t id;
} piece;

static int by_score(const void *left, const void *right) {
    const piece *a = left, *b = right;
    return a->score != b->score ? (a->score > b->score ? -1 : 1) : (a->id > b->id ? 1 : -1);
}

/* Gives the normal pieces, the highest score first, or NULL if the file is malformed. */
static json_t *add_pieces(json_t *spec, qd_view file) {
    QD_AUTOFREE piece *normal = NULL;
    size_t count = 0, capacity = 0;
    json_auto_t *names = json_array();
    field f = {file};
    while (next_field(&f)) {
        if (f.number != PIECES)
            continue;
        qd_view text = field_of(f.bytes, PIECE_TEXT, 0).bytes;
        qd_view score = field_of(f.bytes, PIECE_SCORE, 0).bytes;
        uint64_t type = field_of(f.bytes, PIECE_TYPE, NORMAL).value;
        piece own = {json_stringn(text.bytes, text.size), .id = json_array_size(names)};
        if (score.size == sizeof own.score)
            memcpy(&own.score, score.bytes, score.size);
        if (json_array_append_new(names, own.name) != 0 || own.id == MOST_TOKENS ||
            isnan(own.score))
            return NULL;
        add_token(spec, own.name, own.id, type == CONTROL || type == USER_DEFINED, type == CONTROL);
        if (type == UNKNOWN)
            json_object_set(json_object_get(spec, "model"), "unk_token", own.name);
        normal = qd_grow(normal, &capacity, count + 1, sizeof own);
        normal[count] = own;
        count += type == NORMAL;
    }
    if (f.broken || !count)
        return NULL;
    qsort(normal, count, sizeof *normal, by_score);
    json_t *ranked = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(ranked, normal[i].name);
    return ranked;
}

json_t *qd_sentencepiece_spec(qd_view file, qd_error *err) {
    qd_view trainer = field_of(file, TRAINER, 0).bytes;
    qd_view normalizer = field_of(file, NORMALIZER, 0).bytes;
    json_t *prefix = field_of(normalizer, DUMMY_PREFIX, 1).value
                         ? json_pack("{s:s, s:s}", "type", "Prepend", "prepend", QD_METASPACE)
                         : NULL;
    json_auto_t *spec = json_pack(
        "{s:[], s:{s:{}, s:b, s:b}, s:{s:s, s:[o*, {s:s, s:{s:s}, s:s}]}}", "added_tokens", "model",
        "vocab", "fuse_unk", true, "byte_fallback", field_of(trainer, BYTE_FALLBACK, 0).value != 0,
        "normalizer", "type", "Sequence", "normalizers", prefix, "type", "Replace", "pattern",
        "String", " ", "content", QD_METASPACE);
    json_auto_t *ranked = add_pieces(spec, file);
    if (!ranked)
        qd_error_set(
            err, QD_INVALID,
            "tokenizer.model is not a whole SentencePiece model. Download it again, or add "
            "the model's tokenizer.json.");
    else if (unimplemented(trainer, normalizer))
        qd_tokenizer_refuse(err, "setting", unimplemented(trainer, normalizer));
    else if (add_merges(json_object_get(spec, "model"), ranked, err))
        return json_incref(spec);
    return NULL;
}

/* The special tokens come first, and fill as many ids as the config says. */
static bool add_tekken_specials(json_t *spec, const json_t *specials, size_t count) {
    for (size_t id = 0; id < count; id++) {
        const json_t *entry = json_array_get(specials, id);
        json_auto_t *name = entry ? json_incref(json_object_get(entry, "token_str"))
                                  : json_sprintf("<SPECIAL_%zu>", id);
        if (!json_is_string(name) ||
            (entry && qd_token_id(json_object_get(entry, "rank")) != (int32_t)id))
            return false;
        add_token(spec, name, id, true, true);
    }
    return json_array_size(specials) && json_array_size(specials) <= count;
}

/* As yet with no tokens. NULL without a pattern. */
static json_t *byte_level_spec(const char *pattern) {
    return json_pack("{s:[], s:{s:{}, s:b}, s:{s:s, s:[{s:s, s:{s:s}, s:s}, {s:s, s:b}]}}",
                     "added_tokens", "model", "vocab", "ignore_merges", true, "pre_tokenizer",
                     "type", "Sequence", "pretokenizers", "type", "Split", "pattern", "Regex",
                     pattern, "behavior", "Isolated", "type", "ByteLevel", "use_regex", false);
}

static bool add_base64(json_t *spec, json_t *ranked, qd_view coded, size_t id) {
    size_t count = 0;
    QD_AUTOFREE char *bytes = qd_base64_decode(coded.bytes, coded.size, &count);
    json_t *name = qd_byte_level_name((qd_view){bytes, count});
    json_array_append_new(ranked, name);
    add_token(spec, name, id, false, false);
    return count;
}

json_t *qd_tiktoken_spec(qd_view file, const char *pattern, qd_error *err) {
    json_auto_t *ranked = json_array(), *spec = byte_level_spec(pattern);
    bool ok = qd_view_valid(file) == file.size;
    for (qd_lines in = qd_lines_of(file); ok && qd_lines_next(&in);) {
        size_t id = json_array_size(ranked);
        QD_AUTOFREE char *rank = qd_format(" %zu", id);
        size_t size = in.line.size > strlen(rank) ? in.line.size - strlen(rank) : 0;
        ok = !in.line.size ||
             (id < MOST_TOKENS && qd_view_starts(qd_view_from(in.line, size), qd_view_of(rank)) &&
              add_base64(spec, ranked, qd_view_cut(in.line, 0, size), id));
    }
    if (ok && json_array_size(ranked))
        return add_merges(json_object_get(spec, "model"), ranked, err) ? json_incref(spec) : NULL;
    qd_error_set(err, QD_INVALID,
                 "Each line of tiktoken.model must be a token in base64 and its rank, in order. "
                 "Download it again, or add the model's tokenizer.json.");
    return NULL;
}

json_t *qd_tekken_spec(const json_t *file, qd_error *err) {
    const json_t *config = json_object_get(file, "config"), *vocab = json_object_get(file, "vocab");
    int32_t first = qd_token_id(json_object_get(config, "default_num_special_tokens"));
    int32_t size = qd_token_id(json_object_get(config, "default_vocab_size"));
    json_auto_t *ranked = json_array(), *spec = byte_level_spec(qd_json_string(config, "pattern"));
    bool ok = spec && first > 0 && size > first && (size_t)size <= 2 * json_array_size(vocab) &&
              add_tekken_specials(spec, json_object_get(file, "special_tokens"), (size_t)first);
    for (int32_t id = first; ok && id < size; id++)
        ok = add_base64(spec, ranked,
                        qd_view_member(json_array_get(vocab, (size_t)(id - first)), "token_bytes"),
                        (size_t)id);
    if (!ok)
        qd_error_set(err, QD_INVALID,
                     "tekken.json lacks its pattern, its sizes, its special_tokens or part of its "
                     "vocab. Download it again, or add the model's tokenizer.json.");
    return ok && add_merges(json_object_get(spec, "model"), ranked, err) ? json_incref(spec) : NULL;
}
