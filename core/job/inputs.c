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
        tokens.count == 1 && tokens.ids[0] < arch->vocabulary)
        arch->mask_token = tokens.ids[0];
    free(tokens.ids);
    return arch->causal || arch->mask_token >= 0 ||
           qd_fail(err, QD_INVALID,
                   "config.json has no mask_token_id, and the tokenizer has no %s. Add one.", mask);
}

static bool open_tokenizer(qd_worker *w, const char *folder) {
    if (!w->tokenizer_folder) {
        w->tokenizer_folder = qd_format("%s", folder);
        w->tokenizer = qd_tokenizer_open(folder, w->err);
    }
    return w->tokenizer;
}

/* Adds to a model what its config leaves to the tokenizer and the job. Closes it on failure. */
static qd_weights *complete(qd_worker *w, qd_weights *weights, const char *tokenizer_folder) {
    if (!weights || !open_tokenizer(w, tokenizer_folder) ||
        !qd_find_mask_token(&weights->arch, w->tokenizer, w->err)) {
        qd_weights_close(weights);
        return NULL;
    }
    if (json_object_get(w->options, "router_sharpness"))
        weights->arch.experts.router.sharpness =
            (float)qd_json_real(w->options, "router_sharpness");
    return weights;
}

qd_weights *qd_worker_open_artifact(qd_worker *w, const char *folder) {
    return complete(w, qd_artifact_open(folder, w->err), folder);
}

qd_origin qd_worker_origin(const qd_worker *w) {
    return (qd_origin){.folder = w->source_folder,
                       .adapter = w->adapter_folder,
                       .family = qd_json_string(w->options, "family")};
}

qd_weights *qd_worker_open_model(qd_worker *w, const char *role) {
    if (qd_json_is(qd_worker_input(w, role), "kind", "artifact")) {
        QD_AUTOFREE char *folder = input_path(w, role);
        return qd_worker_open_artifact(w, folder);
    }
    w->source_folder = input_path(w, role);
    w->adapter_folder = json_object_get(w->options, "adapter") ? input_path(w, "adapter") : NULL;
    qd_checkpoint *checkpoint = qd_origin_open(qd_worker_origin(w), w->err);
    if (!checkpoint)
        return NULL;
    qd_weights *weights =
        complete(w, &checkpoint->weights, qd_origin_tokenizer_folder(qd_worker_origin(w)));
    if (!weights)
        return NULL;
    /* An adapter may bring a tokenizer, which no upload has seen beside this embedding. */
    if (!qd_tokenizer_check_fit(w->tokenizer, weights->arch.vocabulary, checkpoint->warnings,
                                w->err)) {
        qd_weights_close(weights);
        return NULL;
    }
    qd_worker_warn_all(w, checkpoint->warnings);
    return weights;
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
        *corpus = (w->previews ? qd_corpus_preview : qd_corpus_open)(
            path, qd_json_string(input, "format"), qd_json_string(input, "field"), w->err);
    return (qd_selection){.corpus = *corpus,
                          .tokenizer = w->tokenizer,
                          .part = part,
                          .by_whole_row = !qd_json_is(input, "held_out_by", "prompt"),
                          .shuffle = calibrating,
                          .seed = (uint64_t)qd_json_integer(w->options, "seed"),
                          .vocabulary = arch->vocabulary,
                          .end_token = arch->end_tokens[0],
                          .model_folder = w->tokenizer_folder};
}

/* A preview that gives too few has not shown that the corpus does. */
static void note_count(qd_worker *w, qd_selection from, int32_t count, int32_t wanted) {
    w->preview_ran_short |= from.corpus && count < wanted && !qd_corpus_is_whole(from.corpus);
}

bool qd_worker_lacks_text(qd_worker *w, const qd_arch *arch, const char *role) {
    qd_selection from = select_rows(w, arch, role);
    qd_samples one = {0};
    bool lacking =
        from.corpus && qd_samples_pack(&one, from, 1, 2, w->err) && one.count * one.length < 2;
    note_count(w, from, !lacking, 1);
    free(one.ids);
    return lacking;
}

/* A job may have two. Gives false. */
static bool blame_corpus(const qd_worker *w, const char *role) {
    return qd_fail_within(w->err, "The corpus %s",
                          qd_json_string(qd_worker_input(w, role), "name"));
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
    int32_t wanted = qd_setting(w->options, section, "samples");
    json_auto_t *warnings = from.warnings = json_array();
    qd_samples packed = {0};
    bool ok = from.corpus && qd_samples_pack(&packed, from, wanted, length, w->err);
    if (ok)
        note_count(w, from, packed.count, wanted);
    qd_worker_warn_all(w, warnings);
    ok = ok ? check_count(w, role, section, packed.count, "runs of text") : blame_corpus(w, role);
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
    int32_t wanted = qd_setting(w->options, section, "samples");
    json_auto_t *warnings = from.warnings = json_array();
    qd_prompts taken = {0};
    bool ok = from.corpus &&
              qd_prompts_take(&taken, from, wanted,
                              qd_setting(w->options, section, "prompt_length"), limit, w->err);
    if (ok)
        note_count(w, from, taken.count, wanted);
    qd_worker_warn_all(w, warnings);
    ok = ok ? arch->causal || check_count(w, role, section, taken.count, "prompts")
            : blame_corpus(w, role);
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
                                 true, &tokens, w->err) &&
             qd_tokenizer_check_ids(w->tokenizer, tokens.ids, tokens.count, arch->vocabulary,
                                    w->err);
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
