/* Default sizes follow from the model's shape and `effort` alone, so that the evaluations of two
 * methods, or on two devices, can be compared. Work is counted in tokens that one model runs. */
#include "core/plan/plan_evaluation.h"

#include <math.h>

#include "core/base/memory.h"
#include "core/eval/domains.h"
#include "core/plan/gates.h"
#include "core/plan/plan_decoding.h"
#include "core/plan/plan_text.h"

enum { MOST_KEPT = 1 << 29 }; /* values in a trace */
enum { MODELS = 3 };          /* the teacher, the artifact and plain rounding */
enum { MOST_STEP_WORK = 32 }; /* of a causal model's decoding */
enum { FULL_SAMPLES = 32, FULL_LENGTH = 2048, FULL_WINDOW = 256, FULL_PROMPT = 128 };
enum { TOKENS_PER_STEP = 4, CHOICE_DRAWS = 32, TASK_ROWS = 1000 };

/* A quarter of the whole default job. That job runs the blocks about 4.5 times over its tokens, and
 * 4 times more to decode for a diffusion model. An evaluation also runs the head. */
static double affordable_work(qd_effort effort, const qd_arch *arch) {
    double blocks = 0, head = (double)arch->vocabulary * arch->width;
    QD_EACH_LINEAR (spec, arch)
        blocks += (double)(spec->shape.rows * spec->shape.cols * spec->uses) / spec->shape.experts *
                  (qd_is_routed(spec) ? arch->experts.router.top_k : 1);
    double rest = (qd_is_autoregressive(arch) ? 4.5 : 8.5) * qd_effort_tokens(effort, arch);
    return rest / 3 * blocks / (blocks + head);
}

int32_t qd_layer_error_tokens(qd_effort effort, const qd_arch *arch) {
    return qd_effort_tokens(effort, arch) / 24;
}

int32_t qd_full_window(const qd_arch *arch) {
    return QD_MIN(FULL_WINDOW, QD_MAX(arch->context / 4, 1));
}

/* The multiple of 8 below `value`, within limits. */
static int32_t size_of(double value, int32_t least, int32_t most) {
    return (int32_t)fmin(fmax(8 * floor(value / 8), least), most);
}

static void suggest(qd_planner *p, const int32_t *field, int32_t value) {
    qd_plan_default(p, field, json_integer(value));
}

static void size_causal(qd_planner *p, double work, bool gated) {
    const qd_text_options *text = &p->options.evaluation.text;
    double held_out = 0.2 * work / MODELS;
    int32_t samples = size_of(held_out / 256, QD_FEWEST_DEFAULT_SAMPLES, FULL_SAMPLES);
    suggest(p, &text->samples, gated ? FULL_SAMPLES : samples);
    suggest(p, &text->length,
            QD_MIN(gated ? FULL_LENGTH : size_of(held_out / samples, 64, FULL_LENGTH),
                   p->arch.context));
    /* An answer that is cut short is wrong, so answers get their whole window or are left out. */
    double step = QD_MIN(p->arch.width / 8, MOST_STEP_WORK); /* which reads every weight */
    double answers = 2 * step * qd_full_window(&p->arch);
    qd_plan_default(p, &p->options.evaluation.own_text,
                    json_boolean(gated || text->window || answers <= 0.3 * work));
    suggest(p, &text->window, FULL_WINDOW);
    suggest(p, &text->prompt_length, FULL_PROMPT);
}

static void size_diffusion(qd_planner *p, double work, bool gated) {
    const qd_text_options *text = &p->options.evaluation.text;
    int32_t samples = QD_FEWEST_DEFAULT_SAMPLES * (p->options.effort == QD_BEST ? 2 : 1);
    suggest(p, &text->samples, gated ? FULL_SAMPLES : samples);
    /* Each step runs 4.5 times on a prompt and a window of equal length: in both models' decoding,
     * for both students' flips, and for some prompts' trajectories. */
    double fitting = sqrt(0.5 * work / samples / (4.5 * 2 / TOKENS_PER_STEP));
    if (qd_decodes_in_blocks(&p->arch)) /* a step for each token, on one block */
        fitting = 0.5 * work / samples / (4.5 * (p->arch.mask.block + 2));
    /* The window, steps and blocks must suit each other, so giving one fixes the others. */
    bool full =
        gated || p->options.evaluation.tasks || text->window || text->steps || text->block_length;
    int32_t window =
        full ? FULL_WINDOW : QD_MIN(size_of(fitting, 16, FULL_WINDOW), qd_full_window(&p->arch));
    suggest(p, &text->window, window);
    if (!qd_refines_canvas(&p->arch))
        suggest(p, &text->steps, QD_MAX(window / TOKENS_PER_STEP, 1));
    suggest(p, &text->prompt_length, QD_MIN(window, FULL_PROMPT));
    suggest(p, &p->options.evaluation.trajectories, full ? 8 : samples / 4);
    suggest(p, &p->options.evaluation.draws, full ? 4 : 2);
    if (!full) /* enough for a gate on KL */
        suggest(p, &text->length, QD_MIN(QD_MAX(window, 40), p->arch.context));
    qd_plan_default(p, &p->options.evaluation.own_text, json_true());
}

static void choose_sizes(qd_planner *p) {
    double work = affordable_work(p->options.effort, &p->arch);
    bool causal = qd_is_autoregressive(&p->arch);
    double scored = causal ? 0.5 * work : 0.25 * work / QD_DOMAIN_DRAWS;
    suggest(p, &p->options.evaluation.domain_tokens,
            size_of(scored / MODELS / qd_builtin_kinds(QD_EVALUATION_TEXT), 48, 4096));
    /* A limit on flips or perplexity has a meaning only at one size, so gates get the full one. */
    (causal ? size_causal : size_diffusion)(p, work, qd_has_gate_on_corpus(&p->options));
    if (!causal)
        suggest(p, &p->options.evaluation.choice_draws, CHOICE_DRAWS);
}

/* The built-in text is scored once, in samples that domain_tokens decides. */
static bool plan_without_corpus(qd_planner *p) {
    const qd_text_options *text = &p->options.evaluation.text;
    qd_plan_drop(p, &text->length, "without a corpus");
    if (!qd_is_autoregressive(&p->arch)) {
        qd_plan_drop(p, &p->options.evaluation.draws, "without a corpus");
        return qd_plan_decoding(p, text);
    }
    const void *const unused[] = {&text->samples, &p->options.evaluation.own_text};
    const void *const of_answers[] = {&text->window,        &text->steps,  &text->block_length,
                                      &text->prompt_length, &text->policy, &text->threshold};
    for (size_t i = 0; i < QD_COUNT(unused); i++)
        qd_plan_drop(p, unused[i], "on a causal model without a corpus");
    for (size_t i = 0; !p->options.evaluation.tasks && i < QD_COUNT(of_answers); i++)
        qd_plan_drop(p, of_answers[i], "on a causal model without a corpus");
    if (p->options.evaluation.tasks && !qd_plan_decoding(p, text))
        return false;
    return p->options.evaluation.domain_tokens ||
           qd_fail(p->err, QD_INVALID,
                   "evaluation.domain_tokens is 0 and there is no corpus, so nothing would be "
                   "measured. Name an evaluation.corpus, or leave domain_tokens out.");
}

static bool plan_with_corpus(qd_planner *p, const char *const *corpus) {
    const qd_text_options *text = &p->options.evaluation.text;
    if (!qd_plan_prompts(p, text, "evaluation_corpus", corpus))
        return false;
    suggest(p, &text->length, QD_MAX(text->window, 2));
    return qd_plan_samples(p, text);
}

static bool plan_tasks(qd_planner *p) {
    const json_t *tasks = p->options.evaluation.tasks;
    if (tasks)
        suggest(p, &p->options.evaluation.task_rows, TASK_ROWS);
    else
        qd_plan_drop(p, &p->options.evaluation.task_rows, "without evaluation.tasks");
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const char *name = json_string_value(json_array_get(tasks, i));
        for (size_t earlier = 0; earlier < i; earlier++)
            if (json_equal(json_array_get(tasks, earlier), json_array_get(tasks, i)))
                return qd_fail(p->err, QD_INVALID, "evaluation.tasks names %.100s twice. Drop one.",
                               name);
        QD_AUTOFREE char *role = qd_format(QD_TASK_ROLE, i);
        json_auto_t *corpus = qd_plan_named_input(p, role, name, "corpus");
        if (!corpus)
            return false;
    }
    return true;
}

bool qd_plan_evaluation(qd_planner *p, const char *const *corpus) {
    const qd_text_options *text = &p->options.evaluation.text;
    choose_sizes(p);
    if (!(*corpus ? plan_with_corpus(p, corpus) : plan_without_corpus(p)) || !plan_tasks(p))
        return false;
    if (qd_is_autoregressive(&p->arch)) {
        qd_plan_drop(p, &p->options.evaluation.draws, "on a causal model");
        qd_plan_drop(p, &p->options.evaluation.choice_draws, "on a causal model");
        qd_plan_drop(p, &p->options.evaluation.trajectories, "on a causal model");
        return true;
    }
    int64_t per_prompt = (int64_t)qd_window_room(&p->arch, text->window) * p->arch.width;
    return text->samples * per_prompt <= MOST_KEPT ||
           qd_fail(p->err, QD_INVALID,
                   "The teacher's state at each commit is kept, so at this window "
                   "evaluation.samples can be at most %ld. Lower one of them.",
                   MOST_KEPT / per_prompt);
}
