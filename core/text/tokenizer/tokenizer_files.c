#include "core/text/tokenizer/tokenizer_files.h"

#include "core/base/file.h"
#include "core/base/json_limits.h"
#include "core/base/lines.h"
#include "core/base/memory.h"
#include "core/text/tokenizer/ranked_files.h"

enum { MAX_MERGES_BYTES = 64 << 20 };

static bool has_file(const char *folder, const char *name) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    return qd_path_exists(path);
}

/* An absent file reads as an empty object. */
static json_t *load(const char *folder, const char *name, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    if (!qd_path_exists(path))
        return json_object();
    bool lists_tokens = strcmp(name, "tokenizer.json") == 0 || strcmp(name, "vocab.json") == 0 ||
                        strcmp(name, "tekken.json") == 0;
    return qd_json_load_within(path, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL,
                               lists_tokens ? QD_JSON_LIST : QD_JSON_SETTINGS, err);
}

static json_t *load_merges(const char *folder, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/merges.txt", folder);
    qd_mapping file;
    if (!qd_mapping_open(&file, path, err))
        return NULL;
    json_t *merges = json_array();
    qd_view rest = {(const char *)file.bytes, file.size};
    bool ok = rest.size <= MAX_MERGES_BYTES && qd_view_valid(rest) == rest.size;
    for (qd_lines in = qd_lines_of(rest); ok && qd_lines_next(&in);)
        ok = in.number <= QD_MAX_TOKEN_ID;
    for (qd_lines in = qd_lines_of(rest); ok && qd_lines_next(&in);)
        if (!qd_view_starts(in.line, QD_VIEW("#version")))
            json_array_append_new(merges, json_stringn_nocheck(in.line.bytes, in.line.size));
    qd_mapping_close(&file);
    if (json_array_size(merges))
        return merges;
    json_decref(merges);
    qd_error_set(err, QD_INVALID,
                 "merges.txt must be UTF-8 text of up to %d MiB and %d lines, with one merge a "
                 "line. Download "
                 "it again.",
                 MAX_MERGES_BYTES >> 20, QD_MAX_TOKEN_ID);
    return NULL;
}

static bool is_class(const char *name, const char *family) {
    size_t size = strlen(family);
    return strncmp(name, family, size) == 0 && (!name[size] || strcmp(name + size, "Fast") == 0);
}

/* Without tokenizer.json, the rules are those of the Python class that the config names. */
static json_t *rules_of_class(const char *folder, const json_t *config, qd_error *err) {
    const char *name = qd_json_string(config, "tokenizer_class");
    if (!name) {
        json_auto_t *model = load(folder, "config.json", err);
        name = qd_json_is(model, "model_type", "gpt2") ? "GPT2Tokenizer" : NULL;
    }
    if (!name) {
        qd_error_set(err, QD_INVALID,
                     "vocab.json and merges.txt do not say how to split text. Add the model's "
                     "tokenizer.json, or its tokenizer_config.json with \"tokenizer_class\".");
        return NULL;
    }
    if (is_class(name, "GPT2Tokenizer"))
        return json_pack("{s:{s:s,s:b}}", "pre_tokenizer", "type", "ByteLevel", "add_prefix_space",
                         qd_json_flag(config, "add_prefix_space"));
    if (is_class(name, "Qwen2Tokenizer") || is_class(name, "DreamTokenizer"))
        return json_pack("{s:{s:s},s:{s:s,s:[{s:s,s:{s:s},s:s},{s:s,s:b}]}}", "normalizer", "type",
                         "NFC", "pre_tokenizer", "type", "Sequence", "pretokenizers", "type",
                         "Split", "pattern", "Regex", QD_QWEN2_PATTERN, "behavior", "Isolated",
                         "type", "ByteLevel", "use_regex", false);
    qd_tokenizer_refuse(err, "class", name);
    return NULL;
}

/* Whether transformers 5 takes only the vocabulary and the merges from the files, and the
 * rules from its class LlamaTokenizer. For Mistral's models it never does. Byte-level files name
 * that class by mistake, and are read as they are. */
static bool has_llama_rules(const char *folder, json_t *spec, const json_t *config) {
    json_auto_t *model = load(folder, "config.json", &(qd_error){0});
    const char *name = qd_json_string(config, "tokenizer_class");
    name = name ? name : qd_json_string(model, "tokenizer_class");
    json_auto_t *steps =
        qd_tokenizer_steps(json_object_get(spec, "pre_tokenizer"), "pretokenizers");
    return name && is_class(name, "LlamaTokenizer") && !json_object_get(config, "auto_map") &&
           !qd_json_find(steps, "type", "ByteLevel") &&
           !qd_json_is(model, "model_type", "mistral") &&
           !qd_json_is(model, "model_type", "mixtral") &&
           !qd_json_is(model, "model_type", "ministral");
}

static void set_llama_rules(json_t *spec, const json_t *config) {
    const char *scheme = json_is_false(json_object_get(config, "add_prefix_space")) ? "never"
                         : qd_json_flag(config, "legacy")                           ? "always"
                                                                                    : "first";
    json_object_del(spec, "normalizer");
    json_object_set_new(spec, "pre_tokenizer",
                        json_pack("{s:s,s:s,s:s,s:b}", "type", "Metaspace", "replacement",
                                  QD_METASPACE, "prepend_scheme", scheme, "split", false));
    json_object_update_new(json_object_get(spec, "model"),
                           json_pack("{s:b,s:b,s:b}", "byte_fallback", true, "fuse_unk", true,
                                     "ignore_merges", false));
}

static json_t *load_vocab_and_merges(const char *folder, json_t *config, qd_error *err) {
    json_auto_t *rules = rules_of_class(folder, config, err);
    json_auto_t *vocab = rules ? load(folder, "vocab.json", err) : NULL;
    json_auto_t *merges = vocab ? load_merges(folder, err) : NULL;
    if (!merges)
        return NULL;
    json_object_set_new(rules, "model", json_pack("{s:O,s:O}", "vocab", vocab, "merges", merges));
    /* The defaults of every class above. */
    json_object_update_missing_new(
        config, json_pack("{s:s,s:s}", "unk_token", "<|endoftext|>", "bos_token", "<|endoftext|>"));
    return json_incref(rules);
}

static json_t *kimi_spec(qd_view file, qd_error *err) {
    return qd_tiktoken_spec(file, QD_KIMI_PATTERN, err);
}

static json_t *load_ranked(const char *folder, const char *name,
                           json_t *(*read)(qd_view, qd_error *), qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    qd_mapping file;
    if (!qd_mapping_open(&file, path, err))
        return NULL;
    json_t *spec = NULL;
    if (file.size <= MAX_MERGES_BYTES)
        spec = read((qd_view){(const char *)file.bytes, file.size}, err);
    else
        qd_error_set(err, QD_TOO_LARGE, "%s is over %d MiB. Add the model's tokenizer.json.", name,
                     MAX_MERGES_BYTES >> 20);
    qd_mapping_close(&file);
    return spec;
}

static json_t *load_tekken(const char *folder, json_t *config, qd_error *err) {
    json_auto_t *file = load(folder, "tekken.json", err);
    /* Mistral's models always start with the first of these, and may have no config to say so. */
    json_object_update_missing_new(config, json_pack("{s:s,s:s,s:b}", "bos_token", "<s>",
                                                     "eos_token", "</s>", "add_bos_token", true));
    return file ? qd_tekken_spec(file, err) : NULL;
}

/* From whichever older files there are. Adds their defaults to `config`. */
static json_t *convert(const char *folder, json_t *config, qd_error *err) {
    if (has_file(folder, "vocab.json") && has_file(folder, "merges.txt"))
        return load_vocab_and_merges(folder, config, err);
    if (has_file(folder, "tekken.json"))
        return load_tekken(folder, config, err);
    if (has_file(folder, "tokenizer.model"))
        return load_ranked(folder, "tokenizer.model", qd_sentencepiece_spec, err);
    /* That file has no pattern, and this class is Kimi's. */
    if (has_file(folder, "tiktoken.model") &&
        qd_json_is(config, "tokenizer_class", "TikTokenTokenizer"))
        return load_ranked(folder, "tiktoken.model", kimi_spec, err);
    qd_error_set(err, QD_INVALID,
                 "There is no tokenizer. Add the model's tokenizer.json, or else its "
                 "tokenizer.model, its tekken.json, or its vocab.json and merges.txt.");
    return NULL;
}

/* `added` is keyed by content. The first file to describe a token decides its flags. */
static void add_token(json_t *added, const char *content, json_t *token) {
    if (content && token && !json_object_get(added, content))
        json_object_set(added, content, token);
    json_decref(token);
}

static void add_special(json_t *added, const json_t *vocab, const char *content) {
    json_t *id = content ? json_object_get(vocab, content) : NULL;
    add_token(added, content,
              json_pack("{s:s,s:O,s:b}", "content", content, "id", id, "special", true));
}

/* Adds those of the config's special tokens that `vocab` has an id for. */
static void add_specials(json_t *added, const json_t *vocab, const json_t *config) {
    static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "pad_token",
                                        "mask_token"};
    for (size_t i = 0; i < QD_COUNT(roles); i++)
        add_special(added, vocab, qd_token_text(json_object_get(config, roles[i])));
    const json_t *others = json_object_get(config, "additional_special_tokens");
    for (size_t i = 0; i < json_array_size(others); i++)
        add_special(added, vocab, qd_token_text(json_array_get(others, i)));
}

/* Gathers the added tokens that transformers takes from the side files too. */
static bool gather_added(json_t *added, const json_t *spec, json_t *config, const char *folder,
                         qd_error *err) {
    size_t i;
    const char *key;
    json_t *value;
    json_array_foreach (json_object_get(spec, "added_tokens"), i, value)
        add_token(added, qd_token_text(value), json_incref(value));
    json_object_foreach (json_object_get(config, "added_tokens_decoder"), key, value) {
        json_object_set_new(value, "id", json_loads(key, JSON_DECODE_ANY, NULL));
        add_token(added, qd_token_text(value), json_incref(value));
    }
    json_auto_t *plain = load(folder, "added_tokens.json", err);
    json_auto_t *names = plain ? load(folder, "special_tokens_map.json", err) : NULL;
    if (!names)
        return false;
    json_object_update_missing(config, names);
    add_specials(added, plain, config);
    add_specials(added, json_object_get(json_object_get(spec, "model"), "vocab"), config);
    json_object_foreach (plain, key, value)
        add_token(added, key,
                  json_pack("{s:s,s:O,s:b}", "content", key, "id", value, "normalized", true));
    return true;
}

json_t *qd_tokenizer_files_load(const char *folder, qd_error *err) {
    json_auto_t *config = load(folder, "tokenizer_config.json", err);
    if (!config)
        return NULL;
    bool whole = has_file(folder, "tokenizer.json");
    json_auto_t *spec = whole ? load(folder, "tokenizer.json", err) : convert(folder, config, err);
    if (!spec)
        return NULL;
    if (has_llama_rules(folder, spec, config))
        set_llama_rules(spec, config);
    json_auto_t *added = json_object();
    if (!gather_added(added, spec, config, folder, err))
        return NULL;
    json_t *list = json_array();
    const char *content;
    json_t *token;
    json_object_foreach (added, content, token)
        json_array_append(list, token);
    json_object_set_new(spec, "added_tokens", list);
    json_object_set(spec, "config", config);

    const char *first = qd_token_text(json_object_get(config, "bos_token"));
    if (!whole && first && qd_json_flag(config, "add_bos_token"))
        json_object_set_new(spec, "post_processor",
                            json_pack("{s:s,s:[{s:{s:s}},{s:{}}],s:{s:{s:[O?]}}}", "type",
                                      "TemplateProcessing", "single", "SpecialToken", "id", first,
                                      "Sequence", "special_tokens", first, "ids",
                                      json_object_get(json_object_get(added, first), "id")));
    return json_incref(spec);
}
