#include "core/worker/corpora.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/worker/events.h"

enum { LONGEST_PROMPT = 32768 };

qd_selection qd_worker_selection(const qd_worker *w, const qd_arch *arch) {
    return (qd_selection){.tokenizer = w->tokenizer,
                          .seed = (uint64_t)w->options.seed,
                          .vocabulary = arch->vocabulary,
                          .end_token = arch->end_tokens[0],
                          .model_folder = w->tokenizer_folder};
}

static bool is_calibrating(const char *role) {
    return strcmp(role, "corpus") == 0;
}

/* Whether built-in text makes up for what the corpus lacks. */
static bool is_mixed(const qd_worker *w, const char *role) {
    return is_calibrating(role) && w->options.mix_in > 0;
}

static qd_corpus *open_corpus(qd_worker *w, const char *role) {
    QD_AUTOFREE char *path = qd_worker_input_path(w, role);
    json_t *input = qd_worker_input(w, role);
    return (w->previews ? qd_corpus_preview : qd_corpus_open)(
        path, qd_json_string(input, "format"), qd_json_string(input, "field"), w->err);
}

/* Evaluation takes rows in the file's order, so that they are the same for every seed. The
 * selection's corpus is NULL on failure. */
static qd_selection select_rows(qd_worker *w, const qd_arch *arch, const char *role) {
    json_t *input = qd_worker_input(w, role);
    bool calibrating = is_calibrating(role);
    qd_corpus_part part = !qd_json_flag(input, "held_out") ? QD_ALL_ROWS
                          : calibrating                    ? QD_CALIBRATION_ROWS
                                                           : QD_HELD_OUT_ROWS;
    qd_corpus **corpus =
        calibrating || part == QD_HELD_OUT_ROWS ? &w->corpus : &w->evaluation_corpus;
    if (!*corpus)
        *corpus = open_corpus(w, role);
    qd_selection from = qd_worker_selection(w, arch);
    from.corpus = *corpus;
    from.part = part;
    from.by_whole_row = !qd_json_is(input, "held_out_by", "prompt");
    from.shuffle = calibrating;
    from.scored = !calibrating;
    return from;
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
static bool check_count(qd_worker *w, const char *role, const qd_text_options *section,
                        int32_t count, const char *what) {
    const char *name = qd_json_string(qd_worker_input(w, role), "name");
    int32_t wanted = section->samples;
    if (count < wanted && is_mixed(w, role)) {
        qd_worker_warn(w,
                       "The corpus %s gives %d of the %d %s that mix_in leaves to it, so built-in "
                       "text makes up the rest of %ssamples.",
                       name, count, wanted, what, section->prefix);
        return true;
    }
    if (!count)
        return qd_fail(w->err, QD_INVALID,
                       "The corpus %s has no rows left for %ssamples. Upload more text, or give "
                       "evaluation a corpus of its own.",
                       name, section->prefix);
    if (count < wanted)
        qd_worker_warn(w, "%ssamples was lowered from %d to %d %s to fit the corpus %s.",
                       section->prefix, wanted, count, what, name);
    return true;
}

static void record(qd_worker *w, const qd_text_options *section, json_t *usage) {
    size_t length = strcspn(section->prefix, ".");
    json_object_update(usage, json_object_getn(w->result, section->prefix, length));
    json_object_setn_new(w->result, section->prefix, length, usage);
}

bool qd_worker_samples(qd_worker *w, qd_sequences *samples, const qd_arch *arch, const char *role,
                       const qd_text_options *section) {
    qd_selection from = select_rows(w, arch, role);
    int32_t length = section->length;
    int32_t wanted = section->samples;
    json_auto_t *warnings = from.warnings = json_array();
    qd_samples packed = {0};
    bool ok = from.corpus && qd_samples_pack(&packed, from, wanted, length, w->err);
    if (ok)
        note_count(w, from, packed.count, wanted);
    qd_worker_warn_all(w, warnings);
    ok = ok ? check_count(w, role, section, packed.count, "runs of text") : blame_corpus(w, role);
    if (ok && packed.length < length && !is_mixed(w, role))
        qd_worker_warn(w, "%slength was lowered from %d to %d to fit the corpus.", section->prefix,
                       length, packed.length);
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

static int32_t prompt_limit(const qd_arch *arch, const qd_text_options *section) {
    return QD_MIN(arch->context - section->window, LONGEST_PROMPT);
}

double qd_worker_mean_prompt(qd_worker *w, const qd_arch *arch, const char *role,
                             const qd_text_options *section) {
    enum { ENOUGH = 64 };
    qd_selection from = select_rows(w, arch, role);
    qd_prompts taken = {0};
    if (from.corpus)
        qd_prompts_take(&taken, from, QD_MIN(section->samples, ENOUGH), section->prompt_length,
                        prompt_limit(arch, section), &(qd_error){0});
    double mean = 0;
    for (int32_t i = 0; i < taken.count; i++)
        mean += (double)taken.items[i].tokens.count / taken.count;
    qd_prompts_free(&taken);
    return mean;
}

bool qd_worker_prompts(qd_worker *w, qd_sequences *prompts, qd_prompts *rows, const qd_arch *arch,
                       const char *role, const qd_text_options *section) {
    qd_selection from = select_rows(w, arch, role);
    int32_t limit = prompt_limit(arch, section);
    int32_t wanted = section->samples;
    json_auto_t *warnings = from.warnings = json_array();
    qd_prompts taken = {0};
    bool ok =
        from.corpus && qd_prompts_take(&taken, from, wanted, section->prompt_length, limit, w->err);
    if (ok)
        note_count(w, from, taken.count, wanted);
    qd_worker_warn_all(w, warnings);
    ok = ok ? qd_is_autoregressive(arch) || check_count(w, role, section, taken.count, "prompts")
            : blame_corpus(w, role);
    if (ok && taken.cut && !qd_is_autoregressive(arch))
        qd_worker_warn(w, "%d prompts were cut to their last %d tokens to leave room for %swindow.",
                       taken.cut, limit, section->prefix);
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

/* A row that lacks a part would be marked wrong whatever the model knows. */
static bool check_task(const qd_prompts *rows, qd_error *err) {
    int32_t answers = 0, with_choices = 0;
    for (int32_t i = 0; i < rows->count; i++) {
        answers += rows->items[i].answer != NULL;
        with_choices += rows->items[i].choice_count > 0;
    }
    if (!answers || answers < rows->count)
        return qd_fail(err, QD_INVALID,
                       "A task needs an \"answer\" in every row, and %d of the first %d have one. "
                       "Add them, or name it as evaluation.corpus.",
                       answers, rows->count);
    if (rows->from_text)
        return qd_fail(err, QD_INVALID,
                       "A task needs a \"prompt\" in every row, but there is none in %d of them. "
                       "Add it, or delete those rows.",
                       rows->from_text);
    return !with_choices || with_choices == rows->count ||
           qd_fail(err, QD_INVALID,
                   "Only %d of the first %d rows have \"choices\". Delete the others, or make "
                   "them a task of their own.",
                   with_choices, rows->count);
}

bool qd_worker_task(qd_worker *w, qd_prompts *rows, const qd_arch *arch, size_t index) {
    const qd_text_options *section = &w->options.evaluation.text;
    int32_t wanted = w->options.evaluation.task_rows, limit = prompt_limit(arch, section);
    QD_AUTOFREE char *role = qd_format(QD_TASK_ROLE, index);
    qd_selection from = qd_worker_selection(w, arch);
    from.corpus = open_corpus(w, role);
    from.scored = true;
    bool ok =
        from.corpus && qd_prompts_take(rows, from, wanted, section->prompt_length, limit, w->err);
    if (ok)
        note_count(w, from, rows->count, wanted);
    qd_corpus_free(from.corpus);
    ok = ok && check_task(rows, w->err);
    if (ok && rows->cut)
        qd_worker_warn(w, "%d prompts of the task %s were cut to their last %d tokens.", rows->cut,
                       qd_json_string(qd_worker_input(w, role), "name"), limit);
    return ok || blame_corpus(w, role);
}
