/* read-corpus FOLDER FILE [FIELD]: prints what a job on that checkpoint makes of a corpus, or
 * {"error"}. "tokens" has every row in order, and "calibration" and "held_out" those of each part.
 * With "preview" for a folder, it prints the size of a preview and the text of its last row. */
#include <stdio.h>
#include <stdlib.h>

#include "core/text/samples.h"

enum { VOCABULARY = 1024, MOST = 1 << 24 };

static json_t *list_of(const int32_t *ids, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(ids[i]));
    return list;
}

static bool add_tokens(json_t *out, const char *key, qd_selection from, qd_corpus_part part,
                       qd_error *err) {
    qd_samples samples;
    from.part = part;
    bool ok = qd_samples_pack(&samples, from, 1, MOST, err);
    json_object_set_new(out, key, list_of(samples.ids, samples.count ? (size_t)samples.length : 0));
    free(samples.ids);
    return ok;
}

static bool add_prompts(json_t *out, qd_selection from, qd_error *err) {
    qd_prompts prompts;
    bool ok = qd_prompts_take(&prompts, from, MOST, 8, MOST, err);
    json_t *list = json_array();
    for (int32_t i = 0; i < prompts.count; i++)
        json_array_append_new(list,
                              list_of(prompts.items[i].tokens.ids, prompts.items[i].tokens.count));
    json_object_set_new(out, "prompts", list);
    qd_prompts_free(&prompts);
    return ok;
}

static json_t *read_all(const char *folder, const char *path, const char *field, qd_error *err) {
    json_auto_t *about = qd_corpus_describe(path, NULL, field, err);
    json_auto_t *out = json_pack("{s:[]}", "warnings");
    qd_selection from = {.vocabulary = VOCABULARY,
                         .end_token = -1,
                         .model_folder = folder,
                         .warnings = json_object_get(out, "warnings")};
    from.corpus = about ? qd_corpus_open(path, qd_json_string(about, "format"), field, err) : NULL;
    from.tokenizer = from.corpus ? qd_tokenizer_open(folder, err) : NULL;
    bool ok = from.tokenizer && add_tokens(out, "tokens", from, QD_ALL_ROWS, err) &&
              add_tokens(out, "calibration", from, QD_CALIBRATION_ROWS, err) &&
              add_tokens(out, "held_out", from, QD_HELD_OUT_ROWS, err) &&
              add_prompts(out, from, err);
    qd_tokenizer_free(from.tokenizer);
    qd_corpus_free(from.corpus);
    return ok ? json_incref(out) : NULL;
}

static json_t *preview(const char *path, qd_error *err) {
    qd_corpus *corpus = qd_corpus_preview(path, NULL, NULL, err);
    qd_corpus_row row = {0};
    json_t *out = NULL;
    if (corpus && qd_corpus_read(corpus, qd_corpus_size(corpus) - 1, &row, err))
        out = json_pack("{s:i,s:b,s:s%}", "rows", qd_corpus_size(corpus), "whole",
                        qd_corpus_is_whole(corpus), "last", qd_text_view(&row.text).bytes,
                        row.text.size);
    qd_row_free(&row);
    qd_corpus_free(corpus);
    return out;
}

int main(int argc, char **argv) {
    qd_error err = {.message = "usage: read-corpus FOLDER FILE [FIELD]"};
    json_auto_t *out = argc < 3 ? NULL
                       : strcmp(argv[1], "preview") == 0
                           ? preview(argv[2], &err)
                           : read_all(argv[1], argv[2], argv[3], &err);
    json_auto_t *failure = out ? NULL : json_pack("{s:s}", "error", err.message);
    json_dumpf(out ? out : failure, stdout, JSON_COMPACT);
    return !out;
}
