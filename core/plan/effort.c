#include "core/plan/effort.h"

enum { STEP = 2048, NARROWEST = 1024, WIDEST = 16384 };

/* A Hessian is as good as its tokens for each column, and an expert sees only some of them. */
static int64_t columns_to_fill(const qd_arch *arch) {
    int64_t most = NARROWEST;
    QD_EACH_LINEAR (spec, arch) {
        int64_t seen = qd_is_routed(spec) ? spec->uses * arch->experts.router.top_k : 1;
        most = QD_MAX(most, spec->shape.cols * spec->shape.experts / seen);
    }
    return QD_MIN(most, WIDEST);
}

int32_t qd_effort_tokens(qd_effort effort, const qd_arch *arch) {
    static const double per_column[] = {[QD_QUICK] = 2.5, [QD_BALANCED] = 8, [QD_BEST] = 32};
    return (int32_t)ceil(per_column[effort] * (double)columns_to_fill(arch) / STEP) * STEP;
}
