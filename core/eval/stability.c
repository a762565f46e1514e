#include "core/eval/stability.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/statistics.h"

json_t *qd_stability_ccdf(const qd_trace *trace) {
    size_t count = (size_t)trace->settings.steps + 1;
    QD_AUTOFREE double *shares = QD_NEW(double, count);
    for (size_t slot = 0; slot < qd_trace_slots(trace); slot++)
        for (int32_t lag = 0; lag <= trace->commits[slot].lag; lag++)
            shares[lag]++;
    for (size_t lag = 0; lag < count; lag++)
        shares[lag] /= (double)qd_trace_slots(trace);
    return qd_json_numbers(shares, count);
}

json_t *qd_stability_summary(const qd_trace *trace) {
    size_t count = (size_t)trace->prompts->count, window = (size_t)trace->settings.window;
    QD_AUTOFREE double *disagreement = QD_NEW(double, count);
    QD_AUTOFREE double *never = QD_NEW(double, count);
    double followed = 0; /* per prompt, on average */
    for (size_t slot = 0; slot < count * window; slot++)
        followed += trace->commits[slot].later_steps ? 1 / (double)count : 0;
    for (size_t slot = 0; slot < count * window; slot++) {
        qd_commit c = trace->commits[slot];
        disagreement[slot / window] +=
            (c.later_steps ? (double)c.disagreements / c.later_steps : 0) / followed;
        never[slot / window] += (c.later_steps && c.disagreements == c.later_steps) / followed;
    }
    return json_pack("{s:o, s:o, s:o, s:o}", "mean_disagree",
                     qd_json_number(qd_mean(disagreement, count)), "mean_disagree_interval",
                     qd_interval_json(disagreement, count), "never_agree",
                     qd_json_number(qd_mean(never, count)), "never_agree_interval",
                     qd_interval_json(never, count));
}
