#include "core/plan/plan_calibration.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/plan_decoding.h"
#include "core/plan/plan_text.h"

static bool find_prior(qd_planner *p) {
    json_auto_t *job = qd_plan_input(p, "prior", &p->options.prior, "job");
    if (!job)
        return false;
    const char *id = p->options.prior;
    json_auto_t *diagnostics =
        p->catalog->read(p->catalog->context, "job", id, "diagnostics.json", p->err);
    size_t window =
        json_array_size(json_object_get(json_object_get(diagnostics, "prior"), "weights"));
    if (!window)
        return qd_fail(p->err, QD_INVALID,
                       "The job %s has no prior. Name a finished probe or fair-calib job.", id);
    if (!qd_plan_given(p, &p->options.probe.text.window))
        qd_plan_give(p, &p->options.probe.text.window, json_integer((json_int_t)window));
    return (size_t)p->options.probe.text.window == window ||
           qd_fail(p->err, QD_INVALID,
                   "The prior of %s has a window of %zu. Leave probe.window out.", id, window);
}

bool qd_plan_probing(qd_planner *p) {
    if (qd_is_autoregressive(&p->arch))
        return qd_fail(
            p->err, QD_INVALID,
            "Priors and decoding states are for diffusion models, and %s models are causal. Choose "
            "gptq or flatquant.",
            p->arch.family->name);
    qd_plan_set(p, &p->options.probe.enabled, json_true());
    if (p->options.prior && !find_prior(p))
        return false;
    /* Built-in text gives any number of prompts. */
    return p->options.corpus && p->options.mix_in == 0
               ? qd_plan_prompts(p, &p->options.probe.text, "corpus", &p->options.corpus)
               : qd_plan_decoding(p, &p->options.probe.text);
}

static bool plan_mix(qd_planner *p) {
    const qd_job_options *o = &p->options;
    if (o->corpus) {
        json_auto_t *corpus = qd_plan_input(p, "corpus", &o->corpus, "corpus");
        return corpus;
    }
    if (qd_plan_given(p, &o->mix_in) && o->mix_in < 1)
        return qd_fail(
            p->err, QD_INVALID,
            "mix_in is %g, but there is no corpus to give the rest of the text. Name one "
            "as \"corpus\", or leave mix_in out.",
            o->mix_in);
    qd_plan_set(p, &o->mix_in, json_real(1));
    return true;
}

static void drop_unused(qd_planner *p) {
    const qd_job_options *o = &p->options;
    const void *const of_training[] = {&o->calibration.epochs,
                                       &o->calibration.batch,
                                       &o->calibration.learning_rate,
                                       &o->calibration.clip_learning_rate,
                                       &o->calibration.final_learning_rate,
                                       &o->calibration.weight_decay,
                                       &o->calibration.smoothing,
                                       &o->calibration.clip_start,
                                       &o->calibration.relative};
    for (size_t i = 0; o->transform != QD_LEARNED && i < QD_COUNT(of_training); i++)
        qd_plan_drop(p, of_training[i], "without learned transforms");
    if (o->states == QD_DECODING_STATES)
        qd_plan_drop(p, &o->calibration.generated, "on decoding states");
    else if (o->mix_in == 0)
        qd_plan_drop(p, &o->calibration.generated, "where mix_in is 0");
    const void *const of_prior[] = {&o->probe.schedule, &o->probe.schedule_floor,
                                    &o->probe.reliability, &o->probe.terms, &o->probe.balance};
    for (size_t i = 0; o->weighting != QD_PRIOR_WEIGHTING && i < QD_COUNT(of_prior); i++)
        qd_plan_drop(p, of_prior[i], "without the weighting prior");
}

bool qd_plan_calibration(qd_planner *p) {
    qd_plan_set(p, &p->options.calibration.enabled, json_true());
    if (!plan_mix(p))
        return false;
    drop_unused(p);

    if (p->options.states == QD_DECODING_STATES) {
        qd_plan_drop(p, &p->options.calibration.text.length, "on decoding states");
        return qd_plan_probing(p);
    }
    if (!qd_plan_samples(p, &p->options.calibration.text))
        return false;
    if (p->options.weighting == QD_UNIFORM_WEIGHTING)
        return true;
    int64_t length = p->options.calibration.text.length;
    qd_plan_shrink(p, &p->options.probe.text.window, QD_MIN(length, p->arch.context / 4),
                   length < p->arch.context / 4 ? "calibration.length" : "the model's context");
    if (!qd_plan_probing(p))
        return false;
    return p->options.probe.text.window <= length ||
           qd_fail(p->err, QD_INVALID,
                   "probe.window is longer than calibration.length, so the prior does not fit on a "
                   "sample. Change one.");
}
