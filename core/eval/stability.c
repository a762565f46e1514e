#include "core/eval/stability.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/statistics.h"

/* Counts the windows' positions alone, and not those that a last block has beyond them. */
static qd_commit commit_at(const qd_trace *trace, size_t place) {
    size_t window = (size_t)trace->settings.window;
    return qd_trace_window(trace, (int32_t)(place / window))[place % window];
}

json_t *qd_stability_ccdf(const qd_trace *trace) {
    size_t count = (size_t)qd_longest_stay(trace->arch, &trace->settings) + 1;
    size_t places = (size_t)trace->prompts->count * (size_t)trace->settings.window;
    QD_AUTOFREE double *shares = QD_NEW(double, count);
    for (size_t slot = 0; slot < places; slot++)
        for (int32_t lag = 0; lag <= commit_at(trace, slot).lag; lag++)
            shares[lag]++;
    for (size_t lag = 0; lag < count; lag++)
        shares[lag] /= (double)places;
    return qd_json_numbers(shares, count);
}

json_t *qd_stability_summary(const qd_trace *trace) {
    size_t count = (size_t)trace->prompts->count, window = (size_t)trace->settings.window;
    QD_AUTOFREE double *disagreement = QD_NEW(double, count);
    QD_AUTOFREE double *never = QD_NEW(double, count);
    double followed = 0; /* per prompt, on average */
    for (size_t slot = 0; slot < count * window; slot++)
        followed += commit_at(trace, slot).later_steps ? 1 / (double)count : 0;
    for (size_t slot = 0; slot < count * window; slot++) {
        qd_commit c = commit_at(trace, slot);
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
