#include "core/plan/plan_gates.h"

#include "core/plan/gates.h"

/* What keeps the plan from measuring a part, or NULL. */
static const char *obstacle(const qd_planner *p, const qd_gate *gate) {
    qd_gate_part part = gate->part;
    if (!p->options.evaluation.enabled)
        return "the job is not evaluated";
    if (qd_is_gate_on_tasks(gate))
        return p->options.evaluation.tasks ? NULL : "there are no evaluation.tasks";
    if (part == QD_GATE_ON_FLIPS)
        return qd_is_autoregressive(&p->arch) ? "only diffusion models have commits" : NULL;
    bool has_corpus = json_object_get(p->inputs, "evaluation_corpus");
    if (part == QD_GATE_ON_ACCURACY && !has_corpus)
        return "there is no corpus with answers";
    if (part == QD_GATE_ON_ACCURACY)
        return p->options.evaluation.own_text ? NULL : "evaluation.own_text is false";
    if (part == QD_GATE_ON_DOMAINS || !has_corpus)
        return p->options.evaluation.domain_tokens ? NULL : "evaluation.domain_tokens is 0";
    return qd_is_autoregressive(&p->arch) || p->options.evaluation.draws ? NULL
                                                                         : "evaluation.draws is 0";
}

bool qd_plan_gates(const qd_planner *p) {
    QD_EACH_GATE (gate, &p->options)
        if (obstacle(p, gate))
            return qd_fail(p->err, QD_INVALID,
                           "gates.%s cannot be checked, since %s. Change that, or drop the gate.",
                           gate->name, obstacle(p, gate));
    return true;
}
