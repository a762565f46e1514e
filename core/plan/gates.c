#include "core/plan/gates.h"

#include <math.h>
#include <stddef.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/domains.h"
#include "core/plan/options.h"

#define GATE(option) .name = #option, .offset = offsetof(qd_job_options, gates.option)

static const qd_gate gates[] = {
    {GATE(flips), .part = QD_GATE_ON_FLIPS, .member = "mean", .count = "sequences",
     .kind = QD_GATE_AT_MOST},
    {GATE(commit_kl), .part = QD_GATE_ON_FLIPS, .member = "commit_kl", .count = "commits",
     .kind = QD_GATE_AT_MOST},
    {GATE(kl), .part = QD_GATE_ON_PERPLEXITY, .member = "kl", .count = "tokens",
     .kind = QD_GATE_AT_MOST},
    {GATE(worst_kl), .part = QD_GATE_ON_DOMAINS, .member = "kl", .count = "tokens",
     .kind = QD_GATE_AT_MOST},
    {GATE(perplexity), .part = QD_GATE_ON_PERPLEXITY, .member = "quantized", .count = "tokens",
     .kind = QD_GATE_AT_MOST},
    {GATE(perplexity_ratio), .part = QD_GATE_ON_PERPLEXITY, .member = "quantized",
     .count = "tokens", .kind = QD_GATE_RATIO},
    {GATE(accuracy), .part = QD_GATE_ON_ACCURACY, .member = "quantized", .count = "answers",
     .kind = QD_GATE_AT_LEAST},
    {GATE(accuracy_drop), .part = QD_GATE_ON_ACCURACY, .member = "quantized", .count = "answers",
     .kind = QD_GATE_DROP},
    {GATE(mean_task_drop), .part = QD_GATE_ON_TASKS, .member = "quantized", .count = "answers",
     .kind = QD_GATE_DROP},
    {GATE(worst_task_drop), .part = QD_GATE_ON_WORST_TASK, .member = "quantized",
     .count = "answers", .kind = QD_GATE_DROP},
};

static const char *const part_names[] = {
    [QD_GATE_ON_FLIPS] = "flips",       [QD_GATE_ON_PERPLEXITY] = "perplexity",
    [QD_GATE_ON_ACCURACY] = "accuracy", [QD_GATE_ON_DOMAINS] = "domains",
    [QD_GATE_ON_TASKS] = "tasks",       [QD_GATE_ON_WORST_TASK] = "tasks"};

static const double *limit_of(const qd_job_options *options, const qd_gate *gate) {
    return (const double *)((const char *)options + gate->offset);
}

const qd_gate *qd_gate_next(const qd_job_options *options, const qd_gate *previous) {
    for (const qd_gate *gate = previous ? previous + 1 : gates; gate < gates + QD_COUNT(gates);
         gate++)
        if (qd_job_options_has(options, limit_of(options, gate)))
            return gate;
    return NULL;
}

bool qd_has_gates(const qd_job_options *options) {
    return qd_gate_next(options, NULL) != NULL;
}

bool qd_has_gate_on_corpus(const qd_job_options *options) {
    QD_EACH_GATE (gate, options)
        if (gate->part != QD_GATE_ON_DOMAINS && !qd_is_gate_on_tasks(gate))
            return true;
    return false;
}

static double member_of(const json_t *part, const char *member) {
    const json_t *value = json_object_get(part, member);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static double drop_of(const json_t *task) {
    return member_of(task, "teacher") - member_of(task, "quantized");
}

static const json_t *worst_task(const json_t *tasks) {
    const json_t *worst = NULL, *task;
    size_t i;
    json_array_foreach (json_object_get(tasks, "corpora"), i, task)
        worst = !worst || drop_of(task) > drop_of(worst) ? task : worst;
    return worst;
}

static json_t *verdict_on(const qd_gate *gate, double limit, const json_t *diagnostics) {
    const double slack = 1e-9; /* so that 0.85 - 0.8 is a drop of 0.05 */
    const json_t *part = json_object_get(diagnostics, part_names[gate->part]);
    if (gate->part == QD_GATE_ON_DOMAINS)
        part = qd_worst_domain(part);
    if (gate->part == QD_GATE_ON_WORST_TASK)
        part = worst_task(part);
    double own = member_of(part, gate->member), teacher = member_of(part, "teacher");
    double value = gate->kind == QD_GATE_RATIO  ? own / teacher
                   : gate->kind == QD_GATE_DROP ? teacher - own
                                                : own;
    bool passed = gate->kind == QD_GATE_AT_LEAST ? value >= limit - slack : value <= limit + slack;
    return json_pack("{ss sf so sO? so sO*}", "gate", gate->name, "limit", limit, "value",
                     qd_json_number(value), "count", json_object_get(part, gate->count), "passed",
                     diagnostics ? json_boolean(passed) : json_null(),
                     qd_is_gate_on_tasks(gate) ? "task" : "domain", json_object_get(part, "name"));
}

json_t *qd_gates_verdicts(const qd_job_options *options, const json_t *diagnostics) {
    json_t *verdicts = json_array();
    QD_EACH_GATE (gate, options)
        json_array_append_new(verdicts, verdict_on(gate, *limit_of(options, gate), diagnostics));
    return verdicts;
}

bool qd_gates_missed(const json_t *verdicts) {
    for (size_t i = 0; i < json_array_size(verdicts); i++)
        if (json_is_false(json_object_get(json_array_get(verdicts, i), "passed")))
            return true;
    return false;
}

char *qd_gates_describe_unmet(const json_t *verdicts) {
    char *list = NULL;
    size_t i;
    const json_t *verdict;
    json_array_foreach (verdicts, i, verdict) {
        const char *name = qd_json_string(verdict, "gate"),
                   *domain = qd_json_string(verdict,
                                            json_object_get(verdict, "task") ? "task" : "domain");
        double value = member_of(verdict, "value");
        QD_AUTOFREE char *miss =
            !isnan(value) ? qd_format("%s is %.4g%s%s against a limit of %g", name, value,
                                      domain ? " on " : "", domain ? domain : "",
                                      qd_json_real(verdict, "limit"))
            : json_is_false(json_object_get(verdict, "passed")) ? qd_format("%s not met", name)
                                                                : qd_format("%s not checked", name);
        if (!qd_json_flag(verdict, "passed"))
            qd_list_add(&list, miss);
    }
    return list;
}

bool qd_gates_allow_publishing(const json_t *artifact, bool despite_misses, qd_error *err) {
    QD_AUTOFREE char *misses = qd_gates_describe_unmet(json_object_get(artifact, "gates"));
    return !misses || despite_misses ||
           qd_fail(err, QD_CONFLICT,
                   "The artifact '%s' has not met its gates: %.300s. To publish it all the same, "
                   "set publish_missed_gates to true.",
                   qd_json_string(artifact, "name"), misses);
}
