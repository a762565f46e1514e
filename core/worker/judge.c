#include "core/worker/judge.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/gates.h"
#include "core/worker/diagnostics.h"
#include "core/worker/events.h"

enum { FEWEST_TOKENS = 8, ENOUGH_TOKENS = 256, ENOUGH_PROMPTS = 8 };

/* Users may choose a small evaluation. A corpus that runs short must not choose it for them. */
static bool check_evidence(const qd_worker *w, const qd_gate *gate, qd_evidence evidence) {
    int64_t count = evidence.prompts, least = QD_MIN(evidence.asked_prompts, ENOUGH_PROMPTS);
    const char *unit = "prompts";
    if (gate->part == QD_GATE_ON_ACCURACY) {
        count = evidence.answers;
        unit = "rows with an \"answer\"";
    } else if (gate->part == QD_GATE_ON_PERPLEXITY) {
        count = evidence.tokens;
        least = QD_MAX(QD_MIN(evidence.asked_tokens, ENOUGH_TOKENS), FEWEST_TOKENS);
        unit = "tokens to score";
    } else if (gate->part == QD_GATE_ON_DOMAINS) {
        count = evidence.domain_tokens;
        least = FEWEST_TOKENS;
        unit = "tokens of each kind";
    }
    if (count < least && (evidence.builtin_only || gate->part == QD_GATE_ON_DOMAINS))
        return qd_fail(w->err, QD_INVALID,
                       "gates.%s needs at least %ld %s, and the built-in text gives %ld, which is "
                       "too little to measure. Raise evaluation.domain_tokens, or drop the gate.",
                       gate->name, least, unit, count);
    return count >= least ||
           qd_fail(w->err, QD_INVALID,
                   "gates.%s needs at least %ld %s, and the evaluation on the corpus %s has %ld, "
                   "which is too little to measure. Give evaluation.corpus more of them, or drop "
                   "the gate.",
                   gate->name, least, unit,
                   qd_json_string(qd_worker_input(w, "evaluation_corpus"), "name"), count);
}

bool qd_judge_check_evidence(const qd_worker *w, qd_evidence evidence) {
    QD_EACH_GATE (gate, &w->options)
        if (!qd_is_gate_on_tasks(gate) && !check_evidence(w, gate, evidence))
            return false;
    return true;
}

/* `diagnostics` is NULL where there was no evaluation. Returns the verdicts, borrowed. */
static json_t *set_verdicts(qd_worker *w, const json_t *diagnostics) {
    json_auto_t *verdicts = qd_gates_verdicts(&w->options, diagnostics);
    if (json_array_size(verdicts))
        json_object_set(w->result, "gates", verdicts);
    return json_object_get(w->result, "gates");
}

json_t *qd_judge_verdicts(qd_worker *w) {
    json_t *judged = json_object_get(w->result, "gates");
    return judged ? judged : set_verdicts(w, NULL);
}

bool qd_judge(qd_worker *w) {
    json_t *verdicts = set_verdicts(w, w->diagnostics);
    return !verdicts || qd_worker_publish(w, json_pack("{sO}", "gates", verdicts));
}

bool qd_judge_conclude(qd_worker *w) {
    QD_AUTOFREE char *misses = qd_gates_describe_unmet(json_object_get(w->result, "gates"));
    if (misses && !w->options.publish_missed_gates)
        return qd_fail(w->err, QD_GATE_MISSED,
                       "A gate was missed: %s. The artifact is kept. More bits, a smaller "
                       "group_size or more calibration samples may meet it.",
                       misses);
    if (misses)
        qd_worker_warn(w, "A gate was missed: %s. publish_missed_gates lets the job go on.",
                       misses);
    return true;
}
