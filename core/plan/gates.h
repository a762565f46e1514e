/* Quality gates: the limits that a job puts on its own diagnostics.
 *
 * A verdict is {"gate", "limit", "value", "count", "passed"}. The last three are null if the
 * evaluation failed. One on the domains also names the worst, as "domain", and one on the worst
 * task names that, as "task". */
#pragma once

#include "core/plan/job_options.h"

/* The parts of the diagnostics that gates read. */
typedef enum {
    QD_GATE_ON_FLIPS,
    QD_GATE_ON_PERPLEXITY,
    QD_GATE_ON_ACCURACY,
    QD_GATE_ON_DOMAINS, /* its worst entry */
    QD_GATE_ON_TASKS,
    QD_GATE_ON_WORST_TASK,
} qd_gate_part;
/* The last two compare with the teacher's figure. */
typedef enum { QD_GATE_AT_MOST, QD_GATE_AT_LEAST, QD_GATE_RATIO, QD_GATE_DROP } qd_gate_kind;

typedef struct {
    const char *name;
    size_t offset; /* of its limit in qd_job_options */
    qd_gate_part part;
    const char *member, *count; /* of that part */
    qd_gate_kind kind;
} qd_gate;

static inline bool qd_is_gate_on_tasks(const qd_gate *gate) {
    return gate->part == QD_GATE_ON_TASKS || gate->part == QD_GATE_ON_WORST_TASK;
}

/* The gate after `previous`, or with NULL the first, among those that the options set. */
const qd_gate *qd_gate_next(const qd_job_options *options, const qd_gate *previous);
#define QD_EACH_GATE(gate, options)                                                                \
    for (const qd_gate *(gate) = qd_gate_next(options, NULL); (gate);                              \
         (gate) = qd_gate_next(options, gate))
bool qd_has_gates(const qd_job_options *options);
/* Whether any of them is judged on the held-out text, where the job has that. */
bool qd_has_gate_on_corpus(const qd_job_options *options);

/* The verdict of each of those gates. `diagnostics` is NULL where there was no evaluation. */
json_t *qd_gates_verdicts(const qd_job_options *options, const json_t *diagnostics);
/* Whether a gate was measured and missed. */
bool qd_gates_missed(const json_t *verdicts);
/* Those that were not met, in words, or NULL. The caller frees it. */
char *qd_gates_describe_unmet(const json_t *verdicts);
/* Refuses the record of an artifact that has not met all its gates, unless `despite_misses`. */
bool qd_gates_allow_publishing(const json_t *artifact, bool despite_misses, qd_error *err);
