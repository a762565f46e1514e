#include "core/worker/evaluation.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/perplexity.h"
#include "core/plan/gates.h"
#include "core/plan/plan_evaluation.h"
#include "core/worker/corpora.h"
#include "core/worker/events.h"
#include "core/worker/judge.h"

enum { LEAST_TOKENS = 16 };

static const char role[] = "evaluation_corpus";

bool qd_evaluation_is_empty(const qd_evaluation *e) {
    return !e->prompts.count && !e->samples.count;
}

int32_t qd_evaluation_answers(const qd_evaluation *e) {
    int32_t count = 0;
    for (int32_t i = 0; i < e->rows.count; i++)
        count += e->rows.items[i].answer != NULL;
    return count;
}

void qd_evaluation_free(qd_evaluation *e) {
    qd_prompts_free(&e->rows);
    for (size_t i = 0; i < QD_COUNT(e->tasks); i++)
        qd_prompts_free(&e->tasks[i]);
    qd_sequences_free(&e->prompts);
    qd_sequences_free(&e->samples);
    qd_domains_free(&e->domains);
}

/* What the request itself says under "evaluation", before planning filled it in. */
static const json_t *submitted(const qd_worker *w) {
    return json_object_get(json_object_get(w->plan, "submitted"), "evaluation");
}

/* Whether the corpus is measured on only because that is the default. */
static bool is_optional(const qd_worker *w) {
    return !qd_json_string(submitted(w), "corpus") && !qd_has_gate_on_corpus(&w->options);
}

/* Gives how many there were. Choices need no writing, and stay. */
static int32_t drop_written_answers(qd_prompts *rows) {
    int32_t count = 0;
    for (qd_prompt *row = rows->items; row < rows->items + rows->count; row++)
        if (row->answer && !row->choice_count) {
            free(row->answer);
            row->answer = NULL;
            count++;
        }
    return count;
}

/* An answer that is cut short would count as wrong, so a default that has no room marks none. */
static void drop_cramped_answers(qd_evaluation *e) {
    qd_worker *w = e->w;
    bool writes = w->options.evaluation.own_text;
    bool cramped = writes ? !json_object_get(submitted(w), "window") &&
                                w->options.evaluation.text.window < qd_full_window(e->arch)
                          : !json_object_get(submitted(w), "own_text");
    if ((cramped || !writes) && drop_written_answers(&e->rows) && cramped)
        qd_worker_warn(w,
                       "Accuracy is not measured, since whole answers would take much of the job's "
                       "time. To measure it, set evaluation.window to %d.",
                       qd_full_window(e->arch));
}

static bool read_corpus(qd_evaluation *e, qd_evidence *evidence) {
    qd_worker *w = e->w;
    const qd_text_options *section = &w->options.evaluation.text;
    bool scored = qd_is_autoregressive(e->arch) || w->options.evaluation.draws;
    if (!qd_worker_prompts(w, &e->prompts, &e->rows, e->arch, role, section) ||
        (scored && !qd_worker_samples(w, &e->samples, e->arch, role, section)))
        return false;
    drop_cramped_answers(e);
    int64_t given = qd_json_integer(submitted(w), "samples");
    evidence->asked_prompts = given ? given : QD_MAX(section->samples, QD_FEWEST_DEFAULT_SAMPLES);
    evidence->asked_tokens = evidence->asked_prompts * (section->length - 1);
    evidence->tokens = qd_scored_tokens(&e->samples, 1);
    return !scored || is_optional(w) ||
           evidence->tokens >= QD_MIN(evidence->asked_tokens, LEAST_TOKENS) ||
           qd_fail(w->err, QD_INVALID,
                   "The corpus %s gives %ld tokens to score, which is too little to measure. "
                   "Give evaluation.corpus more text.",
                   qd_json_string(qd_worker_input(w, role), "name"), evidence->tokens);
}

static bool use_builtin_only(qd_evaluation *e, const qd_builtin *text, qd_evidence *evidence) {
    qd_worker *w = e->w;
    const qd_text_options *section = &w->options.evaluation.text;
    const qd_sequences *samples = &e->domains.samples;
    for (int32_t i = 0; i < samples->count; i++)
        qd_sequences_add_copy(&e->samples, samples->tokens + samples->starts[i],
                              qd_sequence_length(samples, i));
    if (!qd_is_autoregressive(e->arch))
        qd_domain_prompts(&e->prompts, text, section->samples, section->prompt_length);
    if (e->prompts.count && e->prompts.count < section->samples)
        qd_worker_warn(w, "evaluation.samples was lowered from %d to %d to fit the built-in text.",
                       section->samples, e->prompts.count);
    json_object_set_new(w->result, "evaluation",
                        json_pack("{s:i, s:i, s:i, s:i}", "samples", samples->count, "tokens",
                                  qd_sequences_rows(samples), "prompts", e->prompts.count,
                                  "prompt_tokens", qd_sequences_rows(&e->prompts)));
    evidence->asked_prompts = section->samples;
    evidence->tokens = qd_scored_tokens(samples, e->domains.lead);
    return !qd_evaluation_is_empty(e) || w->options.type == QD_QUANTIZE ||
           qd_fail(w->err, QD_INVALID,
                   "There is no text to measure on. Name some as evaluation.corpus.");
}

bool qd_evaluation_read(qd_evaluation *e) {
    qd_worker *w = e->w;
    if (!w->options.evaluation.enabled)
        return true;
    e->builtin_only = !qd_worker_input(w, role);
    if (!e->builtin_only && is_optional(w) && qd_worker_lacks_text(w, e->arch, role)) {
        qd_worker_warn(w, "The corpus has no row to spare, so the artifact is not evaluated on it. "
                          "Run an evaluate job on other text of its kind.");
        e->builtin_only = true;
    }
    qd_builtin text =
        qd_builtin_read(QD_EVALUATION_TEXT, w->tokenizer, e->arch->vocabulary, w->tokenizer_folder);
    if (!text.count)
        qd_worker_warn(w, "The tokenizer cannot spell the built-in text, so that is not measured.");
    e->domains = qd_domains_of(
        &text, (qd_domain_sizes){.tokens = w->options.evaluation.domain_tokens,
                                 .context = e->arch->context,
                                 .causal = qd_is_autoregressive(e->arch),
                                 .first_token = qd_tokenizer_first_token(w->tokenizer)});
    qd_evidence evidence = {.builtin_only = e->builtin_only,
                            .domain_tokens =
                                qd_scored_tokens(&e->domains.samples, e->domains.lead) /
                                QD_MAX(text.count, 1)};
    bool ok = e->builtin_only ? use_builtin_only(e, &text, &evidence) : read_corpus(e, &evidence);
    qd_builtin_free(&text);
    for (size_t i = 0; ok && i < json_array_size(w->options.evaluation.tasks); i++)
        ok = qd_worker_task(w, &e->tasks[i], e->arch, i);
    evidence.prompts = e->prompts.count;
    evidence.answers = qd_evaluation_answers(e);
    return ok && qd_judge_check_evidence(w, evidence);
}

/* Leaves out a prompt's ends, which may have other tokens within a longer text. */
static bool is_seen(const qd_tokens *prompt, const qd_sequences *seen) {
    enum { TELLING_TOKENS = 16 };
    return prompt->count >= TELLING_TOKENS &&
           memmem(seen->tokens, (size_t)qd_sequences_rows(seen) * sizeof *seen->tokens,
                  prompt->ids + 1, (prompt->count - 2) * sizeof *prompt->ids);
}

bool qd_evaluation_check_unseen(const qd_evaluation *e, const qd_sequences *seen) {
    enum { MOST_SOUGHT = 32 };
    const json_t *input = qd_worker_input(e->w, role);
    if (!seen->count || !e->rows.count || qd_json_flag(input, "held_out"))
        return true;
    int32_t sought = QD_MIN(e->rows.count, MOST_SOUGHT), found = 0;
    for (int32_t i = 0; i < sought; i++)
        found += is_seen(&e->rows.items[i].tokens, seen);
    QD_AUTOFREE char *finding =
        qd_format("%d of the first %d prompts of the corpus %s are also in the calibration text",
                  found, sought, qd_json_string(input, "name"));
    if (2 * found > sought && qd_has_gate_on_corpus(&e->w->options))
        return qd_fail(e->w->err, QD_INVALID,
                       "%s, so no gate can be judged on it. Leave evaluation.corpus out, and rows "
                       "are held out for you.",
                       finding);
    if (found)
        qd_worker_warn(e->w, "%s, so the figures will flatter the artifact.", finding);
    return true;
}
