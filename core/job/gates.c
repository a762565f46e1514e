#include "core/job/gates.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

enum { FEWEST_TOKENS = 8, ENOUGH_TOKENS = 256, ENOUGH_PROMPTS = 8 };

typedef enum { AT_MOST, AT_LEAST, RATIO, DROP } gate_kind; /* the last two: from the teacher's */

/* `member` and `count` are members of that part of the diagnostics. */
static const struct gate {
    const char *name, *part, *member, *count;
    gate_kind kind;
} gates[] = {
    {"flips", "flips", "mean", "sequences"},
    {"commit_kl", "flips", "commit_kl", "commits"},
    {"kl", "perplexity", "kl", "tokens"},
    {"perplexity", "perplexity", "quantized", "tokens"},
    {"perplexity_ratio", "perplexity", "quantized", "tokens", RATIO},
    {"accuracy", "accuracy", "quantized", "answers", AT_LEAST},
    {"accuracy_drop", "accuracy", "quantized", "answers", DROP},
};

#define EACH_GATE(each, options)                                                                   \
    for (const struct gate *(each) = gates; (each) < gates + QD_COUNT(gates); (each)++)            \
        if (limit_of(options, each))

static const json_t *limit_of(const json_t *options, const struct gate *gate) {
    QD_AUTOFREE char *path = qd_format("gates.%s", gate->name);
    return json_object_get(options, path);
}

bool qd_has_gates(const json_t *options) {
    EACH_GATE (gate, options)
        return true;
    return false;
}

/* What keeps the plan from measuring a part, or NULL. */
static const char *obstacle(const qd_planner *p, const char *part) {
    if (!qd_json_flag(p->options, "evaluation"))
        return "the job is not evaluated";
    if (strcmp(part, "flips") == 0)
        return p->arch.causal ? "only diffusion models have commits" : NULL;
    if (strcmp(part, "accuracy") == 0)
        return qd_json_flag(p->options, "evaluation.own_text") ? NULL
                                                               : "evaluation.own_text is false";
    return p->arch.causal || qd_json_integer(p->options, "evaluation.draws")
               ? NULL
               : "evaluation.draws is 0";
}

bool qd_plan_gates(const qd_planner *p) {
    EACH_GATE (gate, p->options)
        if (obstacle(p, gate->part))
            return qd_fail(p->err, QD_INVALID,
                           "gates.%s cannot be checked, since %s. Change that, or drop the gate.",
                           gate->name, obstacle(p, gate->part));
    return true;
}

/* Users may choose a small evaluation. A corpus that runs short must not choose it for them. */
static bool check_evidence(const qd_worker *w, const struct gate *gate, qd_evidence evidence) {
    int64_t count = evidence.prompts, least = QD_MIN(evidence.asked_prompts, ENOUGH_PROMPTS);
    const char *unit = "prompts";
    if (strcmp(gate->part, "accuracy") == 0) {
        count = evidence.answers;
        unit = "rows with an \"answer\"";
    } else if (strcmp(gate->part, "perplexity") == 0) {
        count = evidence.tokens;
        least = QD_MAX(QD_MIN(evidence.asked_tokens, ENOUGH_TOKENS), FEWEST_TOKENS);
        unit = "tokens to score";
    }
    return count >= least ||
           qd_fail(w->err, QD_INVALID,
                   "gates.%s needs at least %ld %s, and the evaluation on the corpus %s has %ld, "
                   "which is too little to measure. Give evaluation.corpus more of them, or drop "
                   "the gate.",
                   gate->name, least, unit,
                   qd_json_string(qd_worker_input(w, "evaluation_corpus"), "name"), count);
}

bool qd_gates_check_evidence(const qd_worker *w, qd_evidence evidence) {
    EACH_GATE (gate, w->options)
        if (!check_evidence(w, gate, evidence))
            return false;
    return true;
}

static double member_of(const json_t *part, const char *member) {
    const json_t *value = json_object_get(part, member);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static json_t *verdict_on(const struct gate *gate, double limit, const json_t *diagnostics) {
    const double slack = 1e-9; /* so that 0.85 - 0.8 is a drop of 0.05 */
    const json_t *part = json_object_get(diagnostics, gate->part);
    double own = member_of(part, gate->member), teacher = member_of(part, "teacher");
    double value = gate->kind == RATIO ? own / teacher : gate->kind == DROP ? teacher - own : own;
    bool passed = gate->kind == AT_LEAST ? value >= limit - slack : value <= limit + slack;
    return json_pack("{ss sf so sO? so}", "gate", gate->name, "limit", limit, "value",
                     qd_json_number(value), "count", json_object_get(part, gate->count), "passed",
                     diagnostics ? json_boolean(passed) : json_null());
}

/* `diagnostics` is NULL where there was no evaluation. Returns the verdicts, borrowed. */
static json_t *set_verdicts(qd_worker *w, const json_t *diagnostics) {
    json_auto_t *verdicts = json_array();
    EACH_GATE (gate, w->options)
        json_array_append_new(
            verdicts, verdict_on(gate, json_number_value(limit_of(w->options, gate)), diagnostics));
    if (json_array_size(verdicts))
        json_object_set(w->result, "gates", verdicts);
    return json_object_get(w->result, "gates");
}

json_t *qd_gates_verdicts(qd_worker *w) {
    json_t *judged = json_object_get(w->result, "gates");
    return judged ? judged : set_verdicts(w, NULL);
}

bool qd_gates_judge(qd_worker *w) {
    json_t *verdicts = set_verdicts(w, w->diagnostics);
    return !verdicts || qd_worker_publish(w, json_pack("{sO}", "gates", verdicts));
}

bool qd_gates_missed(const json_t *verdicts) {
    for (size_t i = 0; i < json_array_size(verdicts); i++)
        if (json_is_false(json_object_get(json_array_get(verdicts, i), "passed")))
            return true;
    return false;
}

/* Those that were not met, in words, or NULL. The caller frees it. */
static char *describe_unmet(const json_t *verdicts) {
    char *list = NULL;
    size_t i;
    const json_t *verdict;
    json_array_foreach (verdicts, i, verdict) {
        const char *name = qd_json_string(verdict, "gate");
        double value = member_of(verdict, "value");
        QD_AUTOFREE char *miss = !isnan(value) ? qd_format("%s is %.4g against a limit of %g", name,
                                                           value, qd_json_real(verdict, "limit"))
                                 : json_is_false(json_object_get(verdict, "passed"))
                                     ? qd_format("%s not met", name)
                                     : qd_format("%s not checked", name);
        if (!qd_json_flag(verdict, "passed"))
            qd_list_add(&list, miss);
    }
    return list;
}

bool qd_gates_conclude(qd_worker *w) {
    QD_AUTOFREE char *misses = describe_unmet(json_object_get(w->result, "gates"));
    if (misses && !qd_json_flag(w->options, "publish_missed_gates"))
        return qd_fail(w->err, QD_GATE_MISSED,
                       "A gate was missed: %s. The artifact is kept. More bits, a smaller "
                       "group_size or more calibration samples may meet it.",
                       misses);
    if (misses)
        qd_worker_warn(w, "A gate was missed: %s. publish_missed_gates lets the job go on.",
                       misses);
    return true;
}

bool qd_gates_allow_publishing(const json_t *artifact, const json_t *request, qd_error *err) {
    QD_AUTOFREE char *misses = describe_unmet(json_object_get(artifact, "gates"));
    return !misses || qd_json_flag(request, "publish_missed_gates") ||
           qd_fail(err, QD_CONFLICT,
                   "The artifact '%s' has not met its gates: %.300s. To publish it all the same, "
                   "set publish_missed_gates to true.",
                   qd_json_string(artifact, "name"), misses);
}
