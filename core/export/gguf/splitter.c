#include "core/export/gguf/splitter.h"

#include <string.h>

#include "core/base/memory.h"
#include "core/text/tokenizer/spec.h"

#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define LLAMA3_PATTERN                                                                             \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|" LEAD                                                           \
    "\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES

static const struct {
    const char *name;
    const char *steps; /* as qd_list_add joins those of describe_step */
    bool ignores_merges;
} byte_level_splitters[] = {
    {"gpt-2", "ByteLevel"},
    {"smollm", "Digits, ByteLevel"},
    {"qwen2", QD_QWEN2_PATTERN},
    {"llama-bpe", LLAMA3_PATTERN, true},
    {"dbrx", LLAMA3_PATTERN},
    {"bailingmoe", "'(?i:[sdmt]|ll|ve|re)|" LEAD "+\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]++[\\r\\n]*|"
                   "\\s*[\\r\\n]|\\s+(?!\\S)|\\s+"},
    {"qwen35", "(?i:'s|'t|'re|'ve|'m|'ll|'d)|" LEAD
               "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES},
    {"deepseek-v3", "\\p{N}{1,3}, [\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+, "
                    "[!\"#$%&'()*+,\\-./"
                    ":;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
                    " ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"},
    {"kimi-k2", QD_KIMI_PATTERN, true},
    {"tekken",
     LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER
                "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES,
     true},
};

bool qd_gguf_refuse_tokenizer(qd_error *err, const char *kind, const char *name) {
    return qd_fail(err, QD_INVALID,
                   "llama.cpp cannot reproduce the tokenizer's %s \"%.300s\", so a GGUF file would "
                   "get wrong token ids. Choose another format.",
                   kind, name);
}

/* What a step cuts by; NULL if it does not cut. */
static const char *describe_step(const json_t *step) {
    if (qd_json_is(step, "type", "ByteLevel"))
        return qd_json_flag(step, "add_prefix_space")              ? "ByteLevel with a prefix space"
               : json_is_false(json_object_get(step, "use_regex")) ? NULL
                                                                   : "ByteLevel";
    if (qd_json_is(step, "type", "Digits") && !qd_json_flag(step, "individual_digits"))
        return "Digits in runs";
    const char *pattern = qd_json_string(json_object_get(step, "pattern"), "Regex");
    /* The known patterns match every character, so to remove what they miss removes nothing. */
    bool isolates =
        qd_json_is(step, "behavior", qd_json_flag(step, "invert") ? "Removed" : "Isolated");
    return pattern && isolates ? pattern : qd_json_string(step, "type");
}

static bool read_byte_level(qd_gguf_splitter *splitter, const json_t *normalizers,
                            const json_t *steps, const json_t *model, qd_error *err) {
    size_t i;
    json_t *step;
    json_array_foreach (normalizers, i, step) {
        splitter->composes = qd_json_is(step, "type", "NFC");
        if (!splitter->composes)
            return qd_gguf_refuse_tokenizer(err, "normalizer", qd_json_string(step, "type"));
    }
    QD_AUTOFREE char *described = NULL;
    json_array_foreach (steps, i, step)
        if (describe_step(step))
            qd_list_add(&described, describe_step(step));
    bool known = false;
    for (i = 0; described && i < QD_COUNT(byte_level_splitters); i++) {
        if (strcmp(described, byte_level_splitters[i].steps) != 0)
            continue;
        known = true;
        if (byte_level_splitters[i].ignores_merges == qd_json_flag(model, "ignore_merges"))
            splitter->name = byte_level_splitters[i].name;
    }
    return splitter->name ||
           (known ? qd_gguf_refuse_tokenizer(err, "setting", "ignore_merges")
                  : qd_gguf_refuse_tokenizer(err, "pre-tokenizer", described ? described : "none"));
}

/* Spaces become metaspaces, one may be put in front, and the text is not cut into words. */
static bool read_metaspace(qd_gguf_splitter *splitter, const json_t *normalizers,
                           const json_t *steps, const json_t *model, qd_error *err) {
    bool respells = false;
    size_t i;
    json_t *step;
    json_array_foreach (normalizers, i, step) {
        if (qd_json_is(step, "prepend", QD_METASPACE) && !splitter->prepends)
            splitter->prepends = true;
        else if (qd_json_is(json_object_get(step, "pattern"), "String", " ") &&
                 qd_json_is(step, "content", QD_METASPACE))
            respells = true;
        else
            return qd_gguf_refuse_tokenizer(err, "normalizer", qd_json_string(step, "type"));
    }
    json_array_foreach (steps, i, step) {
        if (respells && qd_json_is(json_object_get(step, "pattern"), "String", " ") &&
            !qd_json_flag(step, "invert"))
            continue; /* it cuts at spaces, and none is left */
        if (!qd_json_is(step, "type", "Metaspace") ||
            !json_is_false(json_object_get(step, "split")))
            return qd_gguf_refuse_tokenizer(err, "cutting of words by", describe_step(step));
        respells = true;
        splitter->prepends |= !qd_json_is(step, "prepend_scheme", "never") &&
                              !json_is_false(json_object_get(step, "add_prefix_space"));
    }
    if (!respells)
        return qd_gguf_refuse_tokenizer(err, "lack of", "Metaspace");
    return !qd_json_flag(model, "ignore_merges") ||
           qd_gguf_refuse_tokenizer(err, "setting", "ignore_merges");
}

bool qd_gguf_splitter_of(qd_gguf_splitter *splitter, const json_t *spec, qd_error *err) {
    json_auto_t *normalizers =
        qd_tokenizer_steps(json_object_get(spec, "normalizer"), "normalizers");
    json_auto_t *steps =
        qd_tokenizer_steps(json_object_get(spec, "pre_tokenizer"), "pretokenizers");
    bool bytes = qd_json_is(json_array_get(steps, json_array_size(steps) - 1), "type", "ByteLevel");
    *splitter = (qd_gguf_splitter){0};
    return (bytes ? read_byte_level : read_metaspace)(splitter, normalizers, steps,
                                                      json_object_get(spec, "model"), err);
}
