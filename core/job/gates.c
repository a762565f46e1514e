#include "core/job/gates.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

typedef enum { AT_MOST, AT_LEAST, RATIO, DROP } gate_kind; /* the last two: from the teacher's */

static const struct gate {
    const char *name, *part, *member;
    gate_kind kind;
} gates[] = {
    {"flips", "flips", "mean"},
    {"commit_kl", "flips", "commit_kl"},
    {"kl", "perplexity", "kl"},
    {"perplexity", "perplexity", "quantized"},
    {"perplexity_ratio", "perplexity", "quantized", RATIO},
    {"accuracy", "accuracy", "quantized", AT_LEAST},
    {"accuracy_drop", "accuracy", "quantized", DROP},
};

static const json_t *limit_of(const json_t *options, const struct gate *gate) {
    QD_AUTOFREE char *path = qd_format("gates.%s", gate->name);
    return json_object_get(options, path);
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
    for (const struct gate *gate = gates; gate < gates + QD_COUNT(gates); gate++)
        if (limit_of(p->options, gate) && obstacle(p, gate->part))
            return qd_fail(p->err, QD_INVALID,
                           "gates.%s cannot be checked, since %s. Change that, or drop the gate.",
                           gate->name, obstacle(p, gate->part));
    return true;
}

static double member_of(const json_t *part, const char *member) {
    const json_t *value = json_object_get(part, member);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static double measure(const json_t *diagnostics, const struct gate *gate) {
    const json_t *part = json_object_get(diagnostics, gate->part);
    double value = member_of(part, gate->member), teacher = member_of(part, "teacher");
    return gate->kind == RATIO ? value / teacher : gate->kind == DROP ? teacher - value : value;
}

bool qd_check_gates(qd_worker *w) {
    const double slack = 1e-9; /* so that 0.85 - 0.8 is a drop of 0.05 */
    json_auto_t *verdicts = json_array();
    QD_AUTOFREE char *misses = NULL;
    for (const struct gate *gate = gates; gate < gates + QD_COUNT(gates); gate++) {
        if (!limit_of(w->options, gate))
            continue;
        double limit = json_number_value(limit_of(w->options, gate));
        double value = measure(w->diagnostics, gate);
        bool passed = gate->kind == AT_LEAST ? value >= limit - slack : value <= limit + slack;
        json_array_append_new(verdicts,
                              json_pack("{ss sf so sb}", "gate", gate->name, "limit", limit,
                                        "value", qd_json_number(value), "passed", passed));
        QD_AUTOFREE char *miss =
            isnan(value) ? qd_format("%s could not be measured on this corpus", gate->name)
                         : qd_format("%s is %.4g against a limit of %g", gate->name, value, limit);
        if (!passed)
            qd_list_add(&misses, miss);
    }
    if (json_array_size(verdicts) && !qd_worker_publish(w, json_pack("{sO}", "gates", verdicts)))
        return false;
    return !misses || qd_fail(w->err, QD_GATE_MISSED,
                              "A gate was missed: %s. The artifact is kept. More bits, a smaller "
                              "group_size or more calibration samples may meet it.",
                              misses);
}
