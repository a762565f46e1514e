#include "core/eval/stability.h"

#include "core/base/json.h"
#include "core/base/memory.h"

json_t *qd_stability_ccdf(const qd_stability *positions, size_t count, int32_t steps) {
    QD_AUTOFREE double *shares = QD_NEW(double, steps + 1);
    for (size_t i = 0; i < count; i++)
        for (int32_t lag = 0; lag <= positions[i].lag; lag++)
            shares[lag]++;
    for (int32_t lag = 0; lag <= steps; lag++)
        shares[lag] /= (double)count;
    return qd_json_numbers(shares, (size_t)steps + 1);
}

json_t *qd_stability_summary(const qd_stability *positions, size_t count) {
    double followed = 0, disagreement = 0, never = 0;
    for (const qd_stability *p = positions; p < positions + count; p++)
        if (p->later_steps) {
            followed++;
            disagreement += (double)p->disagreements / p->later_steps;
            never += p->disagreements == p->later_steps;
        }
    return json_pack("{s:o, s:o}", "mean_disagree", qd_json_number(disagreement / followed),
                     "never_agree", qd_json_number(never / followed));
}
