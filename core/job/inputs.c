/* Opens a job's models and corpora. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/artifact.h"
#include "core/job/settings.h"
#include "core/job/worker.h"

static char *input_path(const qd_worker *w, const char *role) {
    return qd_format("%s/inputs/%s", w->folder, role);
}

bool qd_find_mask_token(qd_arch *arch, qd_tokenizer *tokenizer, qd_error *err) {
    static const char mask[] = "<|mask|>";
    qd_tokens tokens = {0};
    if (!arch->causal && arch->mask_token < 0 &&
        qd_tokenizer_encode(tokenizer, mask, strlen(mask), false, &tokens, err) &&
        tokens.count == 1)
        arch->mask_token = tokens.ids[0];
    free(tokens.ids);
    return arch->causal || arch->mask_token >= 0 ||
           qd_fail(err, QD_INVALID,
                   "config.json has no mask_token_id, and the tokenizer has no %s. Add one.", mask);
}

qd_weights *qd_worker_open_folder(qd_worker *w, const char *folder, bool artifact) {
    if (!w->tokenizer_folder) {
        w->tokenizer_folder = qd_format("%s", folder);
        w->tokenizer = qd_tokenizer_open(folder, w->err);
    }
    qd_weights *weights = !w->tokenizer ? NULL
                          : artifact    ? qd_artifact_open(folder, w->err)
                                        : (qd_weights *)qd_checkpoint_open(folder, w->err);
    if (!weights || !qd_find_mask_token(&weights->arch, w->tokenizer, w->err)) {
        qd_weights_close(weights);
        return NULL;
    }
    if (json_object_get(w->options, "router_sharpness"))
        weights->arch.experts.router.sharpness =
            (float)qd_json_real(w->options, "router_sharpness");
    return weights;
}

qd_weights *qd_worker_open_model(qd_worker *w, const char *role) {
    QD_AUTOFREE char *folder = input_path(w, role);
    return qd_worker_open_folder(w, folder,
                                 qd_json_is(qd_worker_input(w, role), "kind", "artifact"));
}

/* Evaluation takes rows in the file's order, so that they are the same for every seed. The
 * selection's corpus is NULL on failure. */
static qd_selection select_rows(qd_worker *w, const qd_arch *arch, const char *role) {
    QD_AUTOFREE char *path = input_path(w, role);
    json_t *input = qd_worker_input(w, role);
    bool calibrating = strcmp(role, "corpus") == 0;
    qd_part part = !qd_json_flag(input, "held_out") ? QD_ALL_ROWS
                   : calibrating                    ? QD_CALIBRATION_ROWS
                                                    : QD_HELD_OUT_ROWS;
    qd_corpus **corpus =
        calibrating || part == QD_HELD_OUT_ROWS ? &w->corpus : &w->evaluation_corpus;
    if (!*corpus)
        *corpus = qd_corpus_open(path, qd_json_string(input, "format"),
                                 qd_json_string(input, "field"), w->err);
    return (qd_selection){*corpus,
                          w->tokenizer,
                          part,
                          calibrating,
                          (uint64_t)qd_json_integer(w->options, "seed"),
                          arch->vocabulary,
                          arch->end_tokens[0],
                          w->tokenizer_folder};
}

bool qd_worker_lacks_rows(qd_worker *w, const qd_arch *arch, const char *role) {
    qd_selection from = select_rows(w, arch, role);
    qd_samples one = {0};
    bool lacking = from.corpus && qd_samples_pack(&one, from, 1, 2, w->err) && !one.count;
    free(one.ids);
    return lacking;
}

/* An evaluation takes both prompts and samples of text, so `what` tells its two warnings apart. */
static bool check_count(qd_worker *w, const char *role, const char *section, int32_t count,
                        const char *what) {
    const char *name = qd_json_string(qd_worker_input(w, role), "name");
    int32_t wanted = qd_setting(w->options, section, "samples");
    if (!count)
        return qd_fail(w->err, QD_INVALID,
                       "The corpus %s has no rows left for %ssamples. Upload more text, or give "
                       "evaluation a corpus of its own.",
                       name, section);
    if (count < wanted)
        qd_worker_warn(w, "%ssamples was lowered from %d to %d %s to fit the corpus %s.", section,
                       wanted, count, what, name);
    return true;
}

static void record(qd_worker *w, const char *section, json_t *usage) {
    json_object_update(usage, json_object_getn(w->result, section, strlen(section) - 1));
    json_object_setn_new(w->result, section, strlen(section) - 1, usage);
}

bool qd_worker_samples(qd_worker *w, qd_sequences *samples, const qd_arch *arch, const char *role,
                       const char *section) {
    qd_selection from = select_rows(w, arch, role);
    int32_t length = qd_setting(w->options, section, "length");
    qd_samples packed = {0};
    bool ok = from.corpus &&
              qd_samples_pack(&packed, from, qd_setting(w->options, section, "samples"), length,
                              w->err) &&
              check_count(w, role, section, packed.count, "runs of text");
    if (ok && packed.length < length)
        qd_worker_warn(w, "%slength was lowered from %d to %d to fit the corpus.", section, length,
                       packed.length);
    for (int64_t i = 0; ok && i < packed.count; i++)
        qd_sequences_add_copy(samples, packed.ids + i * packed.length, packed.length);
    record(w, section,
           json_pack("{s:i, s:i, s:I, s:I, s:I, s:I, s:I, s:I}", "samples", samples->count,
                     "tokens", qd_sequences_rows(samples), "rows_used",
                     (json_int_t)packed.rows_used, "rows_split", (json_int_t)packed.rows_split,
                     "rows_cut", (json_int_t)packed.rows_cut, "tokens_cut",
                     (json_int_t)packed.tokens_cut, "rows_dropped", (json_int_t)packed.rows_dropped,
                     "tokens_dropped", (json_int_t)packed.tokens_dropped));
    free(packed.ids);
    return ok;
}

bool qd_worker_prompts(qd_worker *w, qd_sequences *prompts, qd_prompts *rows, const qd_arch *arch,
                       const char *role, const char *section) {
    enum { LONGEST_PROMPT = 32768 };
    qd_selection from = select_rows(w, arch, role);
    int32_t limit =
        QD_MIN(arch->context - qd_setting(w->options, section, "window"), LONGEST_PROMPT);
    qd_prompts taken = {0};
    bool ok = from.corpus &&
              qd_prompts_take(&taken, from, qd_setting(w->options, section, "samples"),
                              qd_setting(w->options, section, "prompt_length"), limit, w->err) &&
              (arch->causal || check_count(w, role, section, taken.count, "prompts"));
    if (ok && taken.cut && !arch->causal)
        qd_worker_warn(w, "%d prompts were cut to their last %d tokens to leave room for %swindow.",
                       taken.cut, limit, section);
    for (int32_t i = 0; ok && i < taken.count; i++)
        qd_sequences_add_copy(prompts, taken.items[i].tokens.ids,
                              (int32_t)taken.items[i].tokens.count);
    record(w, section,
           json_pack("{s:i, s:i, s:i, s:I}", "prompts", prompts->count, "prompt_tokens",
                     qd_sequences_rows(prompts), "prompts_cut", taken.cut, "prompt_tokens_cut",
                     (json_int_t)taken.tokens_cut));
    if (rows)
        *rows = taken;
    else
        qd_prompts_free(&taken);
    return ok;
}

bool qd_worker_given_prompts(qd_worker *w, qd_sequences *prompts, const qd_arch *arch) {
    int32_t room = arch->context - qd_setting(w->options, "", "window");
    json_t *texts = json_object_get(w->options, "prompts");
    qd_tokens tokens = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(texts); i++) {
        json_t *text = json_array_get(texts, i);
        tokens.count = 0;
        ok = qd_tokenizer_encode(w->tokenizer, json_string_value(text), json_string_length(text),
                                 true, &tokens, w->err);
        if (ok && tokens.count > (size_t)room)
            ok = qd_fail(w->err, QD_INVALID,
                         "prompts[%zu] has %zu tokens, but the model's context has room for %d "
                         "beside the window. Shorten it, or lower window.",
                         i, tokens.count, room);
        if (ok && !tokens.count && arch->causal)
            ok = qd_fail(w->err, QD_INVALID,
                         "prompts[%zu] is empty. A causal model needs a token to go on from.", i);
        if (ok)
            qd_sequences_add_copy(prompts, tokens.ids, (int32_t)tokens.count);
    }
    free(tokens.ids);
    return ok;
}
