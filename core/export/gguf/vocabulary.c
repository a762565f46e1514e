#include <stdio.h>

#include "core/base/memory.h"
#include "core/export/gguf/metadata.h"
#include "core/export/gguf/splitter.h"
#include "core/text/tokenizer.h"
#include "core/text/tokenizer_files.h"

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

static bool read_added(vocabulary *v, const json_t *added, qd_error *err) {
    size_t i;
    json_t *token;
    json_array_foreach (added, i, token) {
        const char *text = qd_view_member(token, "content").bytes;
        if (qd_json_flag(token, "lstrip") || qd_json_flag(token, "rstrip") ||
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

/* Where BOS or EOS is absent, llama.cpp takes an ordinary token for it. It stops at three ids. */
static bool describe_roles(qd_gguf_header *header, const vocabulary *v, const qd_arch *arch,
                           const json_t *config, int32_t first, qd_error *err) {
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
    for (int i = 0, others = 0; i < QD_MAX_END_TOKENS && others < 2; i++)
        if (arch->end_tokens[i] != eos)
            set_id(header, others++ ? KEY("eom_token_id") : KEY("eot_token_id"),
                   arch->end_tokens[i]);
    return true;
}

/* The file wins over the config, which has one template or a list of named ones. */
static bool describe_chat(qd_gguf_header *header, const json_t *config, const char *folder,
                          qd_error *err) {
    qd_view template = qd_view_member(config, "chat_template");
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(config, "chat_template"), i, entry) {
        if (qd_json_is(entry, "name", "default"))
            template = qd_view_member(entry, "template");
        if (qd_json_is(entry, "name", "tool_use"))
            qd_gguf_set_string(header, "tokenizer.chat_template.tool_use",
                               qd_view_member(entry, "template"));
    }
    QD_AUTOFREE char *path = qd_format("%s/chat_template.jinja", folder);
    qd_mapping file = {0};
    if (qd_path_exists(path) && !qd_mapping_open(&file, path, err))
        return false;
    if (file.size)
        template = (qd_view){(const char *)file.bytes, file.size};
    if (template.size)
        qd_gguf_set_string(header, "tokenizer.chat_template", template);
    qd_mapping_close(&file);
    return true;
}

static bool describe_tokens(qd_gguf_header *header, vocabulary *v, const json_t *spec,
                            qd_error *err) {
    const json_t *model = json_object_get(spec, "model");
    qd_gguf_splitter splitter;
    if (!qd_gguf_splitter_of(&splitter, spec, err) ||
        !read_added(v, json_object_get(spec, "added_tokens"), err))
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
                                 qd_error *err) {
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
    return describe_tokens(header, &v, spec, err) &&
           describe_roles(header, &v, arch, config, first, err) &&
           describe_chat(header, config, folder, err);
}
