#include <ctype.h>
#include <stdio.h>

#include "core/base/memory.h"
#include "core/export/gguf/metadata.h"
#include "core/export/gguf/splitter.h"
#include "core/text/template/sources.h"
#include "core/text/tokenizer/tokenizer.h"
#include "core/text/tokenizer/tokenizer_files.h"

#define KEY(suffix) "tokenizer.ggml." suffix

enum { NORMAL = 1, CONTROL = 3, USER_DEFINED, UNUSED, BYTE };

/* One entry for each row of the embedding. */
typedef struct {
    int32_t size;
    qd_view *tokens;
    int32_t *types;
    json_t *ids;    /* by text, added tokens too */
    json_t *merges; /* "left right" */
} vocabulary;

static int32_t id_of(const vocabulary *v, qd_view text) {
    int32_t id = qd_token_id(json_object_getn(v->ids, text.bytes, text.size));
    return id < v->size ? id : -1;
}

/* No key says which tokens drop the whitespace after them. For a dialect's `rstrip_name`, llama.cpp
 * has all added tokens do so but three. It fails unless those three and </s> exist. */
static bool strips_as_llama_cpp(const json_t *added) {
    static const char *const needed[] = {"<unk>", "<s>", "<|endoftext|>", "</s>"};
    enum { EXEMPT = 3 };
    size_t i, found = 0;
    json_t *token;
    json_array_foreach (added, i, token) {
        size_t place = 0;
        while (place < QD_COUNT(needed) && !qd_json_is(token, "content", needed[place]))
            place++;
        found += place < QD_COUNT(needed);
        if (qd_json_flag(token, "rstrip") != (place >= EXEMPT))
            return false;
    }
    return found == QD_COUNT(needed);
}

static bool read_added(vocabulary *v, const json_t *added, bool strips, qd_error *err) {
    size_t i;
    json_t *token;
    json_array_foreach (added, i, token) {
        const char *text = qd_view_member(token, "content").bytes;
        if (qd_json_flag(token, "lstrip") || (qd_json_flag(token, "rstrip") && !strips) ||
            qd_json_flag(token, "single_word"))
            return qd_gguf_refuse_tokenizer(err, "lstrip, rstrip or single_word on", text);
        json_object_set(v->ids, text, json_object_get(token, "id"));
        int32_t id = id_of(v, qd_view_of(text));
        if (id >= 0)
            v->types[id] = qd_json_flag(token, "special") ? CONTROL : USER_DEFINED;
    }
    return true;
}

/* llama.cpp wants a distinct text for every row, so spare rows get made-up ones. An added token
 * comes later in `ids` than a plain one, and so wins an id that both claim. */
static void read_tokens(vocabulary *v) {
    const char *text;
    json_t *value;
    json_object_foreach (v->ids, text, value) {
        int32_t id = id_of(v, qd_view_of(text));
        if (id >= 0) {
            v->tokens[id] = qd_view_of(text);
            v->types[id] = v->types[id] ? v->types[id] : NORMAL;
        }
    }
    for (int32_t id = 0; id < v->size; id++)
        for (int64_t number = id; !v->tokens[id].size; number += v->size) {
            QD_AUTOFREE char *name = qd_format("[PAD%ld]", number);
            if (json_object_get(v->ids, name))
                continue;
            json_object_set_new(v->ids, name, json_null());
            v->tokens[id] = qd_view_of(json_object_iter_key(json_object_iter_at(v->ids, name)));
            v->types[id] = UNUSED;
        }
}

static void read_merges(vocabulary *v, const json_t *merges) {
    size_t rank;
    json_t *merge;
    json_array_foreach (merges, rank, merge)
        json_array_append_new(
            v->merges, json_is_string(merge)
                           ? json_incref(merge)
                           : json_sprintf("%s %s", json_string_value(json_array_get(merge, 0)),
                                          json_string_value(json_array_get(merge, 1))));
}

static qd_view merge_at(const vocabulary *v, size_t rank) {
    return qd_view_of(json_string_value(json_array_get(v->merges, rank)));
}

static void describe_merges(qd_gguf_header *header, const vocabulary *v) {
    size_t count = json_array_size(v->merges);
    QD_AUTOFREE qd_view *merges = QD_NEW(qd_view, count);
    for (size_t rank = 0; rank < count; rank++)
        merges[rank] = merge_at(v, rank);
    qd_gguf_set_array(header, KEY("merges"), QD_GGUF_STRING, merges, count);
}

static bool mark_bytes(vocabulary *v, const json_t *model, qd_error *err) {
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        int32_t id = id_of(v, qd_view_of(name));
        if (id < 0 || !qd_json_flag(model, "byte_fallback"))
            return qd_gguf_refuse_tokenizer(err, "lack of", "byte_fallback");
        v->types[id] = BYTE;
    }
    return true;
}

static bool is_normal(const vocabulary *v, qd_view text) {
    int32_t id = id_of(v, text);
    return id >= 0 && v->types[id] == NORMAL;
}

/* SentencePiece has no merges. It joins any two neighbours that spell a token, the best score
 * first, which is the same thing only if every such pair is a merge. */
static bool describe_scores(qd_gguf_header *header, const vocabulary *v, qd_error *err) {
    QD_AUTOFREE float *scores = QD_NEW(float, v->size);
    QD_AUTOFREE int32_t *ways = QD_NEW(int32_t, v->size);
    qd_text joined = {0};
    for (size_t rank = json_array_size(v->merges); rank--;) {
        joined.size = 0;
        qd_text_add_replacing(&joined, merge_at(v, rank), QD_VIEW(" "), QD_VIEW(""));
        int32_t id = id_of(v, qd_text_view(&joined));
        if (id >= 0) {
            scores[id] = -(float)rank;
            ways[id]++;
        }
    }
    free(joined.bytes);
    for (int32_t id = 0; id < v->size; id++) {
        qd_view text = v->tokens[id];
        for (size_t cut = 1; v->types[id] == NORMAL && cut < text.size; cut++)
            if (is_normal(v, qd_view_cut(text, 0, cut)) && is_normal(v, qd_view_from(text, cut)) &&
                !ways[id]--)
                return qd_gguf_refuse_tokenizer(err, "merges for", text.bytes);
    }
    qd_gguf_set_array(header, KEY("scores"), QD_GGUF_F32, scores, (size_t)v->size);
    return true;
}

static int32_t id_in_role(const vocabulary *v, const json_t *config, const char *role) {
    const char *text = qd_token_text(json_object_get(config, role));
    return text ? id_of(v, qd_view_of(text)) : -1;
}

static void set_id(qd_gguf_header *header, const char *key, int32_t id) {
    if (id >= 0)
        qd_gguf_set_u32(header, key, id);
}

/* llama.cpp stops at these whatever the file says. */
static bool stops_by_name(const vocabulary *v, int32_t id) {
    static const char *const names[] = {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>",
                                        "<|eot_id|>",    "<|eom_id|>",      "<end_of_turn>"};
    for (size_t i = 0; i < QD_COUNT(names); i++)
        if (id_of(v, qd_view_of(names[i])) == id)
            return true;
    return false;
}

/* Besides EOS, llama.cpp stops at the ids under these keys. The last three are meant for filling in
 * code, so they are a last resort, and are left to a vocabulary that has tokens for that. */
static void describe_stops(qd_gguf_header *header, const vocabulary *v, const qd_arch *arch,
                           int32_t eos, json_t *warnings) {
    static const char *const keys[] = {KEY("eot_token_id"), KEY("eom_token_id"),
                                       KEY("fim_pad_token_id"), KEY("fim_rep_token_id"),
                                       KEY("fim_sep_token_id")};
    enum { PLAIN_KEYS = 2 };
    bool fills_in =
        id_of(v, QD_VIEW("<|fim_prefix|>")) >= 0 || id_of(v, QD_VIEW("<fim_prefix>")) >= 0;
    size_t used = 0,
           room = fills_in ? PLAIN_KEYS + 1 : QD_COUNT(keys); /* padding has no other use */
    for (int named = 0; named < 2; named++)
        for (int i = 0; i < QD_MAX_END_TOKENS && arch->end_tokens[i] >= 0; i++) {
            int32_t id = arch->end_tokens[i];
            if (id == eos || stops_by_name(v, id) != named)
                continue;
            if (used < (named ? PLAIN_KEYS : room))
                set_id(header, keys[used++], id);
            else if (!named)
                json_array_append_new(
                    warnings, json_sprintf("GGUF has no room for the stop token %s (id %d). "
                                           "Give it to llama.cpp as a stop word.",
                                           v->tokens[id].bytes, id));
        }
}

/* Where BOS or EOS is absent, llama.cpp takes an ordinary token for it. */
static bool describe_roles(qd_gguf_header *header, const vocabulary *v, const qd_arch *arch,
                           const json_t *config, int32_t first, json_t *warnings, qd_error *err) {
    int32_t eos = id_in_role(v, config, "eos_token");
    int32_t bos = first >= 0 ? first : id_in_role(v, config, "bos_token");
    eos = eos >= 0 ? eos : arch->end_tokens[0];
    if (eos < 0)
        return qd_gguf_refuse_tokenizer(err, "lack of", "eos_token");
    qd_gguf_set_bool(header, KEY("add_bos_token"), first >= 0);
    qd_gguf_set_bool(header, KEY("add_eos_token"), false);
    set_id(header, KEY("bos_token_id"), bos >= 0 ? bos : eos);
    set_id(header, KEY("eos_token_id"), eos);
    set_id(header, KEY("unknown_token_id"), id_in_role(v, config, "unk_token"));
    set_id(header, KEY("padding_token_id"), id_in_role(v, config, "pad_token"));
    set_id(header, KEY("mask_token_id"), arch->mask_token);
    describe_stops(header, v, arch, eos, warnings);
    return true;
}

/* Named templates have keys of their own, in which the gguf package allows only letters, digits
 * and underscores. */
static bool describe_chat(qd_gguf_header *header, const json_t *config, const char *folder,
                          qd_error *err) {
    json_auto_t *sources = qd_chat_sources(folder, config, err);
    json_auto_t *taken = json_object();
    QD_AUTOFREE qd_view *names = QD_NEW(qd_view, json_object_size(sources));
    const char *name;
    json_t *source;
    json_object_foreach (sources, name, source) {
        qd_view text = qd_view_member(sources, name);
        if (strcmp(name, "default") == 0) {
            qd_gguf_set_string(header, "tokenizer.chat_template", text);
            continue;
        }
        QD_AUTOFREE char *key = qd_format("tokenizer.chat_template.%s", name);
        char *plain = key + strlen(key) - strlen(name);
        for (char *at = plain; *at; at++)
            *at = isalnum((unsigned char)*at) ? *at : '_';
        if (json_object_get(taken, plain))
            return qd_fail(err, QD_INVALID,
                           "Two chat templates would both be called %.100s in GGUF. Rename one.",
                           plain);
        json_t *kept = json_string(plain);
        names[json_object_size(taken)] = qd_view_of(json_string_value(kept));
        json_object_set_new(taken, plain, kept);
        qd_gguf_set_string(header, key, text);
    }
    if (json_object_size(taken))
        qd_gguf_set_array(header, "tokenizer.chat_templates", QD_GGUF_STRING, names,
                          json_object_size(taken));
    return sources;
}

static bool describe_tokens(qd_gguf_header *header, vocabulary *v, const json_t *spec, bool strips,
                            qd_error *err) {
    const json_t *model = json_object_get(spec, "model");
    const json_t *added = json_object_get(spec, "added_tokens");
    qd_gguf_splitter splitter;
    if (!qd_gguf_splitter_of(&splitter, spec, err) || !read_added(v, added, strips, err))
        return false;
    read_tokens(v);
    read_merges(v, json_object_get(model, "merges"));
    if (splitter.name)
        describe_merges(header, v);
    else if (!mark_bytes(v, model, err) || !describe_scores(header, v, err))
        return false;
    qd_gguf_set_string(header, KEY("model"), qd_view_of(splitter.name ? "gpt2" : "llama"));
    qd_gguf_set_string(header, KEY("pre"), qd_view_of(splitter.name ? splitter.name : "default"));
    qd_gguf_set_bool(header, KEY("add_space_prefix"), splitter.prepends);
    qd_gguf_set_bool(header, KEY("clean_spaces"), false);
    qd_gguf_set_bool(header, KEY("normalizer.nfc"), splitter.composes);
    qd_gguf_set_array(header, KEY("tokens"), QD_GGUF_STRING, v->tokens, (size_t)v->size);
    qd_gguf_set_array(header, KEY("token_type"), QD_GGUF_I32, v->types, (size_t)v->size);
    return true;
}

bool qd_gguf_describe_vocabulary(qd_gguf_header *header, const qd_arch *arch, const char *folder,
                                 bool *strips, json_t *warnings, qd_error *err) {
    json_auto_t *spec = qd_tokenizer_files_load(folder, err);
    qd_tokenizer *tokenizer = spec ? qd_tokenizer_new(spec, err) : NULL;
    if (!tokenizer)
        return false;
    int32_t first = qd_tokenizer_first_token(tokenizer), size = arch->vocabulary;
    qd_tokenizer_free(tokenizer);
    const json_t *config = json_object_get(spec, "config");
    QD_AUTOFREE qd_view *tokens = QD_NEW(qd_view, size);
    QD_AUTOFREE int32_t *types = QD_NEW(int32_t, size);
    json_auto_t *merges = json_array();
    vocabulary v = {size, tokens, types, json_object_get(json_object_get(spec, "model"), "vocab"),
                    merges};
    *strips = arch->gguf.rstrip_name && strips_as_llama_cpp(json_object_get(spec, "added_tokens"));
    return describe_tokens(header, &v, spec, *strips, err) &&
           describe_roles(header, &v, arch, config, first, warnings, err) &&
           describe_chat(header, config, folder, err);
}
