#include "core/worker/evaluation.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/gates.h"
#include "core/plan/options.h"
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
    qd_sequences_free(&e->prompts);
    qd_sequences_free(&e->samples);
}

/* Whether the job is evaluated only because that is the default. */
static bool is_optional(const qd_worker *w) {
    return w->options.type == QD_QUANTIZE && !w->options.evaluation.corpus &&
           !qd_has_gates(&w->options);
}

/* evaluation.samples, before planning fitted it to the corpus. */
static int64_t asked_samples(const qd_worker *w) {
    QD_JOB_OPTIONS asked = {0};
    qd_job_options_read(&asked, json_object_get(w->plan, "submitted"), &(qd_error){0});
    qd_job_options_add_defaults(&asked);
    return asked.evaluation.text.samples;
}

bool qd_evaluation_read(qd_evaluation *e) {
    qd_worker *w = e->w;
    const qd_text_options *section = &w->options.evaluation.text;
    if (!qd_worker_input(w, role))
        return true;
    if (is_optional(w) && qd_worker_lacks_text(w, e->arch, role)) {
        qd_worker_warn(w, "The corpus has no row to spare, so the artifact is not evaluated. Run "
                          "an evaluate job on other text.");
        return true;
    }
    bool scored = qd_is_autoregressive(e->arch) || w->options.evaluation.draws;
    if (!qd_worker_prompts(w, &e->prompts, &e->rows, e->arch, role, section) ||
        (scored && !qd_worker_samples(w, &e->samples, e->arch, role, section)))
        return false;
    /* Nothing predicts a sample's first token. */
    int64_t tokens = qd_sequences_rows(&e->samples) - e->samples.count;
    int64_t samples = asked_samples(w);
    int64_t asked = samples * (section->length - 1);
    if (scored && !is_optional(w) && tokens < QD_MIN(asked, LEAST_TOKENS))
        return qd_fail(w->err, QD_INVALID,
                       "The corpus %s gives %ld tokens to score, which is too little to measure. "
                       "Give evaluation.corpus more text.",
                       qd_json_string(qd_worker_input(w, role), "name"), tokens);
    return qd_judge_check_evidence(w, (qd_evidence){.tokens = tokens,
                                                    .asked_tokens = asked,
                                                    .prompts = e->prompts.count,
                                                    .asked_prompts = samples,
                                                    .answers = qd_evaluation_answers(e)});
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
    if (!seen->count || qd_json_flag(input, "held_out"))
        return true;
    int32_t sought = QD_MIN(e->rows.count, MOST_SOUGHT), found = 0;
    for (int32_t i = 0; i < sought; i++)
        found += is_seen(&e->rows.items[i].tokens, seen);
    QD_AUTOFREE char *finding =
        qd_format("%d of the first %d prompts of the corpus %s are also in the calibration text",
                  found, sought, qd_json_string(input, "name"));
    if (2 * found > sought && qd_has_gates(&e->w->options))
        return qd_fail(e->w->err, QD_INVALID,
                       "%s, so no gate can be judged on it. Leave evaluation.corpus out, and rows "
                       "are held out for you.",
                       finding);
    if (found)
        qd_worker_warn(e->w, "%s, so the figures will flatter the artifact.", finding);
    return true;
}
