#include "core/plan/plan_effort.h"

enum { SHORTEST = 256, LONGEST = 1024, FEWEST_SAMPLES = 24 };

static json_t *count_of(int64_t value) {
    return json_integer(QD_MAX(value, 1));
}

/* The longest power of two at which the tokens still make so many samples. */
static int32_t length_for(int32_t tokens, int32_t samples, const qd_arch *arch) {
    int32_t length = SHORTEST;
    while (length < LONGEST && 2 * length * samples <= tokens)
        length *= 2;
    return QD_MIN(length, QD_MAX(arch->context, 2));
}

/* A causal model that no GPU holds at 16 bits is read again for each token that it writes. */
static bool writes_slowly(const qd_arch *arch) {
    double weights = 0;
    QD_EACH_LINEAR (spec, arch)
        weights += (double)spec->shape.rows * (double)spec->shape.cols;
    return qd_is_autoregressive(arch) && weights > 40e9;
}

void qd_plan_effort(qd_planner *p, const qd_method *method, qd_coarseness asked) {
    static const int32_t quarters[] = {[QD_QUICK] = 1, [QD_BALANCED] = 4, [QD_BEST] = 12};
    const qd_job_options *o = &p->options;
    const qd_text_options *text = &o->calibration.text;
    /* At 8 bits the least text does as well as more. */
    bool fine = asked.bits == 8 && asked.input_bits != 4;
    qd_effort effort =
        method->fits_the_model && fine && o->effort != QD_BEST ? QD_QUICK : o->effort;
    qd_plan_prefer(p, &text->samples, count_of(text->samples * quarters[effort] / 4));
    qd_plan_prefer(p, &o->probe.text.samples,
                   count_of(o->probe.text.samples * quarters[effort] / 4));
    if (effort == QD_QUICK || (effort == QD_BALANCED && writes_slowly(&p->arch)))
        qd_plan_prefer(p, &o->calibration.generated, json_real(0));
    if (!method->fits_the_model || o->states == QD_DECODING_STATES)
        return;
    int32_t tokens = qd_effort_tokens(effort, &p->arch);
    /* Training needs its steps, and so keeps its samples. */
    bool trains = o->transform == QD_LEARNED;
    qd_plan_prefer(p, &text->length,
                   count_of(length_for(tokens, trains ? text->samples : FEWEST_SAMPLES, &p->arch)));
    if (!trains)
        qd_plan_prefer(p, &text->samples, count_of(QD_MIN(tokens / text->length, 1024)));
}
