/* Text becomes ids in the order of Hugging Face's `tokenizers`: added tokens are cut out, the rest
 * is normalized, normalized added tokens are cut out, the rest is cut into words, and each word's
 * letters are merged. */
#include "core/text/tokenizer/tokenizer.h"

#include "core/base/memory.h"
#include "core/base/warning.h"
#include "core/text/tokenizer/added_tokens.h"
#include "core/text/tokenizer/normalizer.h"
#include "core/text/tokenizer/pre_tokenizer.h"
#include "core/text/tokenizer/tokenizer_files.h"

enum {
    MAX_TEXT_BYTES = 128 << 20,
    MAX_ADDED_BYTES = 256, /* a search may go that far from each byte of a text */
    MAX_ALL_ADDED_MIB = 8, /* their trie takes up to 48 bytes for each of theirs */
};

struct qd_tokenizer {
    qd_added_tokens raw_added, normalized_added;
    qd_normalizer *normalizer;
    qd_pre_tokenizer *pre_tokenizer;
    qd_bpe *bpe;
    json_t *added_specs;
    qd_id_map added_by_id; /* (id, 0) to an index of added_specs */
    int32_t size, first_token;
};

static bool read_added_tokens(qd_tokenizer *tokenizer, json_t *specs, qd_error *err) {
    tokenizer->added_specs = json_incref(specs);
    tokenizer->size = qd_bpe_size(tokenizer->bpe);
    size_t i, bytes = 0;
    json_t *spec;
    json_array_foreach (specs, i, spec) {
        qd_view content = qd_view_member(spec, "content");
        qd_added_token token = {qd_token_id(json_object_get(spec, "id")),
                                qd_json_flag(spec, "lstrip"), qd_json_flag(spec, "rstrip"),
                                qd_json_flag(spec, "single_word")};
        if (token.id < 0)
            return qd_fail(
                err, QD_INVALID,
                "The added token \"%.80s\" has no valid id. Download the tokenizer again.",
                content.bytes);
        bool normalized = qd_json_flag(spec, "normalized");
        if (normalized && !qd_normalizer_apply(tokenizer->normalizer, &content, err))
            return false;
        bytes += content.size;
        if (content.size > MAX_ADDED_BYTES || bytes > MAX_ALL_ADDED_MIB << 20)
            return qd_fail(err, QD_TOO_LARGE,
                           "The added token %d is over the limit of %d bytes each and %d MiB in "
                           "all. Remove it from the tokenizer.",
                           token.id, MAX_ADDED_BYTES, MAX_ALL_ADDED_MIB);
        qd_added_tokens_add(normalized ? &tokenizer->normalized_added : &tokenizer->raw_added,
                            content, token);
        qd_id_map_set(&tokenizer->added_by_id, token.id, 0, (int32_t)i);
        if (token.id >= tokenizer->size)
            tokenizer->size = token.id + 1;
    }
    return true;
}

/* The templates that are understood are "text" and "TOKEN text". Tokens after the text are for
 * training: a prompt must not get them, and packing closes each document itself. */
static bool read_template(qd_tokenizer *tokenizer, const json_t *spec, qd_error *err) {
    const json_t *parts = json_object_get(spec, "single");
    size_t count = json_array_size(parts);
    while (count && json_object_get(json_array_get(parts, count - 1), "SpecialToken"))
        count--;
    bool ok = count <= 2 && json_object_get(json_array_get(parts, count - 1), "Sequence");
    if (ok && count == 2) {
        qd_view name =
            qd_view_member(json_object_get(json_array_get(parts, 0), "SpecialToken"), "id");
        const json_t *token = json_object_get(json_object_get(spec, "special_tokens"), name.bytes);
        const json_t *ids = json_object_get(token, "ids");
        int32_t id = qd_token_id(json_array_get(ids, 0));
        ok = json_array_size(ids) == 1 && id >= 0 && id < tokenizer->size &&
             tokenizer->first_token < 0;
        tokenizer->first_token = id;
    }
    return ok || qd_tokenizer_refuse(err, "adding of anything but one known leading token by",
                                     "TemplateProcessing");
}

static bool read_post_processor(qd_tokenizer *tokenizer, json_t *spec, qd_error *err) {
    tokenizer->first_token = -1;
    json_auto_t *steps = qd_tokenizer_steps(spec, "processors");
    size_t i;
    json_t *step;
    json_array_foreach (steps, i, step) {
        if (qd_json_is(step, "type", "ByteLevel")) /* it only moves offsets */
            continue;
        if (!qd_json_is(step, "type", "TemplateProcessing"))
            return qd_tokenizer_refuse(err, "post-processor", qd_json_string(step, "type"));
        if (!read_template(tokenizer, step, err))
            return false;
    }
    return true;
}

static bool read_stages(qd_tokenizer *tokenizer, const json_t *spec, qd_error *err) {
    tokenizer->normalizer = qd_normalizer_new(json_object_get(spec, "normalizer"), err);
    if (!tokenizer->normalizer)
        return false;
    tokenizer->pre_tokenizer = qd_pre_tokenizer_new(json_object_get(spec, "pre_tokenizer"), err);
    if (!tokenizer->pre_tokenizer)
        return false;
    tokenizer->bpe = qd_bpe_new(json_object_get(spec, "model"),
                                qd_pre_tokenizer_is_byte_level(tokenizer->pre_tokenizer), err);
    return tokenizer->bpe &&
           read_added_tokens(tokenizer, json_object_get(spec, "added_tokens"), err) &&
           read_post_processor(tokenizer, json_object_get(spec, "post_processor"), err);
}

qd_tokenizer *qd_tokenizer_open(const char *folder, qd_error *err) {
    json_auto_t *spec = qd_tokenizer_files_load(folder, err);
    return spec ? qd_tokenizer_new(spec, err) : NULL;
}

qd_tokenizer *qd_tokenizer_new(const json_t *spec, qd_error *err) {
    qd_tokenizer *tokenizer = QD_NEW(qd_tokenizer, 1);
    if (read_stages(tokenizer, spec, err))
        return tokenizer;
    qd_tokenizer_free(tokenizer);
    return NULL;
}

void qd_tokenizer_free(qd_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    qd_added_tokens_free(&tokenizer->raw_added);
    qd_added_tokens_free(&tokenizer->normalized_added);
    qd_normalizer_free(tokenizer->normalizer);
    qd_pre_tokenizer_free(tokenizer->pre_tokenizer);
    qd_bpe_free(tokenizer->bpe);
    json_decref(tokenizer->added_specs);
    free(tokenizer->added_by_id.slots);
    free(tokenizer);
}

int32_t qd_tokenizer_size(const qd_tokenizer *tokenizer) {
    return tokenizer->size;
}

int32_t qd_tokenizer_first_token(const qd_tokenizer *tokenizer) {
    return tokenizer->first_token;
}

/* NULL unless `id` is an added token. */
static const json_t *added_token(const qd_tokenizer *tokenizer, int32_t id) {
    int32_t index = qd_id_map_get(&tokenizer->added_by_id, id, 0);
    return index < 0 ? NULL : json_array_get(tokenizer->added_specs, (size_t)index);
}

bool qd_tokenizer_check_fit(const qd_tokenizer *tokenizer, int32_t vocabulary, json_t *warnings,
                            qd_error *err) {
    const json_t *first = NULL;
    int32_t count = 0;
    for (int32_t id = vocabulary; id < tokenizer->size; id++) {
        const json_t *added = added_token(tokenizer, id);
        if (id == tokenizer->first_token || (!added && qd_bpe_bytes(tokenizer->bpe, id).size))
            return qd_fail(err, QD_INVALID,
                           "The tokenizer has ids up to %d, but the embedding has %d rows. Upload "
                           "the tokenizer that belongs to these weights.",
                           tokenizer->size - 1, vocabulary);
        first = first ? first : added;
        count += added != NULL;
    }
    if (count)
        qd_warning_add(warnings,
                       "The embedding has no row for the added token \"%.80s\"%s. Text that holds "
                       "such a token cannot be run.",
                       qd_view_member(first, "content").bytes,
                       count > 1 ? " and those after it" : "");
    return true;
}

bool qd_tokenizer_check_ids(const qd_tokenizer *tokenizer, const int32_t *ids, size_t count,
                            int32_t vocabulary, qd_error *err) {
    for (size_t i = 0; i < count; i++) {
        if (ids[i] < vocabulary)
            continue;
        const json_t *added = added_token(tokenizer, ids[i]);
        if (added)
            return qd_fail(err, QD_INVALID,
                           "Token id %d, \"%.80s\", is outside the model's vocabulary of %d. Take "
                           "it out, or if it is padding, send the attention_mask too.",
                           ids[i], qd_view_member(added, "content").bytes, vocabulary);
        return qd_fail(err, QD_INVALID,
                       "Token id %d is outside the model's vocabulary of %d. Use this model's own "
                       "tokenizer.",
                       ids[i], vocabulary);
    }
    return true;
}

/* Encodes text that lies between raw added tokens. */
static bool encode_piece(qd_tokenizer *tokenizer, qd_view text, bool first, qd_tokens *tokens,
                         qd_error *err) {
    if (!qd_normalizer_apply(tokenizer->normalizer, &text, err))
        return false;
    for (qd_view rest = text; rest.size; first = false) {
        qd_view before;
        int32_t id = qd_added_tokens_next(&tokenizer->normalized_added, text, &rest, &before);
        if (!qd_pre_tokenizer_encode(tokenizer->pre_tokenizer, before, first, tokenizer->bpe,
                                     tokens, err))
            return false;
        qd_tokens_add(tokens, &id, id >= 0);
    }
    return true;
}

bool qd_tokenizer_encode(qd_tokenizer *tokenizer, const char *text, size_t size,
                         bool starts_sequence, qd_tokens *tokens, qd_error *err) {
    qd_view whole = {text, size};
    if (size > MAX_TEXT_BYTES)
        return qd_fail(err, QD_TOO_LARGE, "The text is over the limit of %d MiB. Split it.",
                       MAX_TEXT_BYTES >> 20);
    size_t valid = qd_view_valid(whole);
    if (valid < size)
        return qd_fail(err, QD_INVALID, "The text is not UTF-8 at byte %zu. Save it as UTF-8.",
                       valid + 1);
    size_t start = tokens->count;
    bool leads = starts_sequence && tokenizer->first_token >= 0;
    qd_tokens_add(tokens, &tokenizer->first_token, leads);
    for (qd_view rest = whole; rest.size;) {
        qd_view before;
        int32_t id = qd_added_tokens_next(&tokenizer->raw_added, whole, &rest, &before);
        if (!encode_piece(tokenizer, before, before.bytes == text, tokens, err))
            return false;
        qd_tokens_add(tokens, &id, id >= 0);
    }
    if (leads && tokens->count > start + 1 && tokens->ids[start + 1] == tokenizer->first_token) {
        tokens->count--;
        memmove(tokens->ids + start, tokens->ids + start + 1,
                (tokens->count - start) * sizeof *tokens->ids);
    }
    return true;
}

static qd_view bytes_of(const qd_tokenizer *tokenizer, int32_t id) {
    const json_t *spec = added_token(tokenizer, id);
    if (!spec)
        return qd_bpe_bytes(tokenizer->bpe, id);
    return qd_json_flag(spec, "special") ? QD_VIEW("") : qd_view_member(spec, "content");
}

char *qd_tokenizer_decode(const qd_tokenizer *tokenizer, const int32_t *ids, size_t count,
                          size_t *size) {
    qd_text bytes = {0};
    for (size_t i = 0; i < count; i++)
        qd_text_add(&bytes, bytes_of(tokenizer, ids[i]));
    qd_view raw = qd_text_view(&bytes);
    bool prepended = qd_normalizer_prepends(tokenizer->normalizer) ||
                     qd_pre_tokenizer_prepends(tokenizer->pre_tokenizer);
    qd_text text = {0};
    qd_text_add_mended(&text, qd_view_from(raw, prepended && qd_view_starts(raw, QD_VIEW(" "))));
    free(bytes.bytes);
    *size = text.size;
    qd_text_add(&text, (qd_view){"", 1});
    return text.bytes;
}
