/* The keys that tell people and catalogues what the model is. They come from the source's files
 * and never from what it is stored as, so that equal inputs give equal bytes. */
#include <ctype.h>
#include <strings.h>

#include "core/base/json.h"
#include "core/base/json_limits.h"
#include "core/base/memory.h"
#include "core/export/card.h"
#include "core/export/front_matter.h"
#include "core/export/gguf/metadata.h"
#include "core/export/gguf/tensors.h"
#include "core/export/side_files.h"

enum { LONGEST_CARD = 1 << 20, LONGEST_TITLE = 96, MOST_BASES = 64 };

static qd_view first_of(const json_t *texts) {
    return qd_view_string(json_array_get(texts, 0));
}

static void set_text(qd_gguf_header *header, const char *key, qd_view text) {
    if (text.size)
        qd_gguf_set_string(header, key, text);
}

static void copy_text(qd_gguf_header *header, const char *key, qd_view card, const char *from) {
    json_auto_t *texts = qd_front_texts(card, from);
    qd_text joined = {0};
    for (size_t i = 0; i < json_array_size(texts); i++) {
        qd_text_add(&joined, qd_view_of(i ? "," : ""));
        qd_text_add(&joined, qd_view_string(json_array_get(texts, i)));
    }
    set_text(header, key, qd_text_view(&joined));
    free(joined.bytes);
}

/* Takes `texts` over. */
static void set_list(qd_gguf_header *header, const char *key, json_t *texts) {
    size_t count = json_array_size(texts);
    QD_AUTOFREE qd_view *items = QD_NEW(qd_view, count);
    for (size_t i = 0; i < count; i++)
        items[i] = qd_view_string(json_array_get(texts, i));
    if (count)
        qd_gguf_set_array(header, key, QD_GGUF_STRING, items, count);
    json_decref(texts);
}

/* As in 135M, 1.7B, and 8x7.2B, which counts one expert of each layer. The caller frees it. */
static char *size_label(const qd_arch *arch) {
    double count = 0;
    QD_EACH_TENSOR (spec, arch)
        if (spec != arch->head || !arch->tied)
            count += (double)spec->shape.rows / QD_MAX(spec->shape.experts, 1) *
                     (double)QD_MAX(spec->shape.cols, 1);
    const char *unit = "KMBT";
    count /= 1000;
    for (; count > 1000 && unit[1]; unit++)
        count /= 1000;
    int places = count < 9.5;
    return arch->experts.count ? qd_format("%dx%.*f%c", arch->experts.count, places, count, *unit)
                               : qd_format("%.*f%c", places, count, *unit);
}

/* The card's first heading, if that is a title and plain text. */
static qd_view title_of(qd_view card) {
    static const char before[] = "model card for ", after[] = " model card";
    qd_view rest = qd_card_body(card), line = QD_VIEW("");
    while (rest.size && !qd_view_starts(line, QD_VIEW("#")) &&
           !qd_view_starts(line, QD_VIEW("```")))
        line = qd_take_line(&rest);
    if (!qd_view_starts(line, QD_VIEW("# ")))
        return QD_VIEW("");
    line = qd_view_trim(qd_view_from(line, 2));
    size_t start = sizeof before - 1, end = sizeof after - 1;
    if (line.size > start && strncasecmp(line.bytes, before, start) == 0)
        line = qd_view_from(line, start);
    if (line.size > end && strncasecmp(line.bytes + line.size - end, after, end) == 0)
        line.size -= end;
    bool plain = line.size <= LONGEST_TITLE && qd_view_valid(line) == line.size;
    for (size_t i = 0; i < line.size; i++)
        plain = plain && !iscntrl((unsigned char)line.bytes[i]) && !strchr("<[*`", line.bytes[i]);
    QD_AUTOFREE char *text = qd_format("%.*s", plain ? (int)line.size : 0, line.bytes);
    bool blank_form = strcasecmp(text, "Model ID") == 0 || strcasecmp(text, "Model Card") == 0;
    return plain && !blank_form ? line : QD_VIEW("");
}

/* The caller frees it. */
static char *name_of(const qd_gguf_options *options, const qd_arch *arch, qd_view card) {
    json_auto_t *given = qd_front_texts(card, "model_name");
    qd_view name = options->name            ? qd_view_of(options->name)
                   : json_array_size(given) ? first_of(given)
                                            : title_of(card);
    QD_AUTOFREE char *label = size_label(arch);
    return name.size ? qd_format("%.*s", (int)name.size, name.bytes)
                     : qd_format("%s-%s", arch->family->name, label);
}

/* llama.cpp changes how it tokenizes if the name has one of these words, so the name gets the one
 * that the tokenizer needs, and any other is broken with a space. */
static void set_name(qd_gguf_header *header, const char *name, const char *needed) {
    static const struct {
        const char *word, *means;
        size_t head, gap;
    } words[] = {{"phi3", "phi3", 3}, {"phi-3", "phi3", 3, 1}, {"modern-bert", "", 6, 1}};
    QD_AUTOFREE char *safe = qd_format("%s", name);
    bool present = !needed;
    for (size_t i = 0; i < QD_COUNT(words); i++)
        for (const char *at; (at = strcasestr(safe, words[i].word));) {
            if (needed && strcmp(needed, words[i].means) == 0) {
                present = true;
                break;
            }
            at += words[i].head;
            char *broken = qd_format("%.*s %s", (int)(at - safe), safe, at + words[i].gap);
            free(safe);
            safe = broken;
        }
    QD_AUTOFREE char *whole = present ? qd_format("%s", safe) : qd_format("%s (%s)", safe, needed);
    qd_gguf_set_string(header, "general.name", qd_view_of(whole));
}

/* The length of the size that starts a word, as in 350m, 8x7B or 30B-A3B; or 0. */
static size_t size_at(const char *word) {
    size_t length = isdigit((unsigned char)*word) ? strspn(word, "0123456789.x") : 0;
    bool has_unit = length && word[length] && strchr("mMbBT", word[length]);
    return has_unit && !isalnum((unsigned char)word[length + 1]) ? length + 1 : 0;
}

/* A name is BASENAME-SIZE-FINETUNE, where it has a size. */
static void describe_name(qd_gguf_header *header, const char *name, const qd_arch *arch) {
    const char *size = name;
    while ((size = strpbrk(size, " -_")) && !size_at(++size))
        ;
    size_t length = size ? size_at(size) : 0;
    if (size && strncasecmp(size + length, "-A", 2) == 0 && size_at(size + length + 2))
        length += 2 + size_at(size + length + 2);
    QD_AUTOFREE char *label = size ? qd_format("%.*s", (int)length, size) : size_label(arch);
    for (char *at = label; *at; at++)
        *at = *at == 'x' ? *at : (char)toupper((unsigned char)*at);
    qd_gguf_set_string(header, "general.size_label", qd_view_of(label));
    set_text(header, "general.basename",
             (qd_view){name, size ? (size_t)(size - 1 - name) : strlen(name)});
    if (size && strspn(size + length, " -_"))
        set_text(header, "general.finetune", qd_view_of(size + length + 1));
}

static void set_of_base(qd_gguf_header *header, size_t index, const char *what, qd_view text) {
    QD_AUTOFREE char *key = qd_format("general.base_model.%zu.%s", index, what);
    set_text(header, key, text);
}

/* Only repositories on the Hub count: a trainer may have written a private path here. */
static void describe_bases(qd_gguf_header *header, qd_view card) {
    json_auto_t *bases = qd_front_texts(card, "base_model");
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(bases) && count < MOST_BASES; i++) {
        qd_view id = qd_view_string(json_array_get(bases, i));
        size_t slash = strcspn(id.bytes, "/");
        bool valid = isalnum((unsigned char)*id.bytes) && slash + 1 < id.size;
        for (size_t at = 0; at < id.size; at++)
            valid = valid && (at == slash || isalnum((unsigned char)id.bytes[at]) ||
                              (id.bytes[at] && strchr("._-", id.bytes[at])));
        if (!valid)
            continue;
        QD_AUTOFREE char *url = qd_format("https://huggingface.co/%s", id.bytes);
        set_of_base(header, count, "name", qd_view_from(id, slash + 1));
        set_of_base(header, count, "organization", qd_view_cut(id, 0, slash));
        set_of_base(header, count++, "repo_url", qd_view_of(url));
    }
    if (count)
        qd_gguf_set_u32(header, "general.base_model.count", (int32_t)count);
}

/* llama.cpp starts from these where its user gives none. */
static bool describe_sampling(qd_gguf_header *header, const char *folder, qd_error *err) {
    static const char *const reals[][2] = {{"temperature", "general.sampling.temp"},
                                           {"top_p", "general.sampling.top_p"},
                                           {"min_p", "general.sampling.min_p"}};
    QD_AUTOFREE char *path = qd_format("%s/generation_config.json", folder);
    if (!qd_path_exists(path))
        return true;
    json_auto_t *config = qd_json_load_within(path, 0, QD_JSON_SETTINGS, err);
    if (json_is_false(json_object_get(config, "do_sample")))
        return true;
    const json_t *top_k = json_object_get(config, "top_k");
    if (json_is_integer(top_k) && llabs(json_integer_value(top_k)) <= INT32_MAX)
        qd_gguf_set_i32(header, "general.sampling.top_k", (int32_t)json_integer_value(top_k));
    for (size_t i = 0; i < QD_COUNT(reals); i++)
        if (json_is_number(json_object_get(config, reals[i][0])))
            qd_gguf_set_f32(header, reals[i][1], (float)qd_json_real(config, reals[i][0]));
    return config;
}

bool qd_gguf_describe_source(qd_gguf_header *header, const qd_arch *arch,
                             const qd_gguf_options *options, const char *needed_word,
                             qd_error *err) {
    json_auto_t *files = qd_side_files(options->origin, err);
    const char *path = qd_json_string(files, QD_SOURCE_CARD);
    qd_mapping file = {0};
    if (!files || (path && !qd_mapping_open(&file, path, err)))
        return false;
    qd_view card = {path ? (const char *)file.bytes : "", QD_MIN(file.size, LONGEST_CARD)};
    QD_AUTOFREE char *name = name_of(options, arch, card);
    qd_gguf_set_string(header, "general.type", QD_VIEW("model"));
    set_name(header, name, needed_word);
    describe_name(header, name, arch);
    qd_gguf_set_string(header, "general.quantized_by", QD_VIEW("quantd"));
    copy_text(header, "general.license", card, "license");
    copy_text(header, "general.license.name", card, "license_name");
    copy_text(header, "general.license.link", card, "license_link");
    describe_bases(header, card);
    json_t *tags = qd_front_texts(card, "tags");
    json_auto_t *task = qd_front_texts(card, "pipeline_tag");
    json_array_extend(tags, task);
    set_list(header, "general.tags", tags);
    set_list(header, "general.languages", qd_front_texts(card, "language"));
    qd_mapping_close(&file);
    return describe_sampling(header, qd_origin_generation_folder(options->origin), err);
}
