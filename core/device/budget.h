/* How a job spends a device's memory. The worker and the estimate both go by this.
 *
 * A job needs some least amount. What is spare beyond that only saves time: it keeps weights and
 * states on the device, and gathers more statistics in a pass. So no size that changes a sum's
 * order may come from here. */
#pragma once

#include "kernels/backend.h"

/* In bytes of tensors. */
typedef struct {
    int64_t limit; /* the user's, past which the job ends; 0 for none */
    int64_t bytes; /* in all */
    int64_t spare;
    int64_t weights, statistics; /* the most of `spare` that is worth spending on each */
    bool grouped; /* it has no room for whole pools of experts, which stay away from the device */
} qd_budget;

/* In bytes. Each is 0 where it is not known, as when the device is opened. */
typedef struct {
    int64_t limit, least; /* of tensors: the user's, and the estimate's */
    int64_t whole;        /* the least with whole pools */
    int64_t workspace;    /* what the back end and its libraries take beside them */
} qd_needs;

/* The rest is for the workspace, and is never under an eighth, since allocations leave gaps. */
static inline int64_t qd_tensor_share(int64_t bytes, int64_t workspace) {
    return QD_MAX(bytes - QD_MAX(bytes / 8, workspace), 0);
}

/* On the host, the page cache holds mapped weights anyway, widening them again is cheap beside a
 * product, and the memory is other programs' too. */
static inline qd_budget qd_budget_of(int64_t free_bytes, bool on_host, qd_needs needs) {
    int64_t limit = needs.limit, share = qd_tensor_share(free_bytes, needs.workspace);
    int64_t bytes = QD_MIN(share, limit ? limit : INT64_MAX);
    bool grouped = bytes < needs.whole && needs.least < needs.whole;
    int64_t least = grouped ? needs.least : QD_MAX(needs.least, needs.whole);
    /* What is kept is sized without its alignment, and changes what lies beside it. */
    int64_t margin = least / 16 + (128 << 10);
    int64_t spare = QD_MAX(bytes - least - margin, 0);
    int64_t weights = on_host ? QD_MIN(free_bytes / 8, (int64_t)2 << 30) : spare;
    int64_t statistics = free_bytes / (on_host ? 10 : 3);
    return (qd_budget){limit,  bytes, spare, QD_MIN(weights, spare), QD_MIN(statistics, spare),
                       grouped};
}

/* Whether arenas must take just what is asked of them, in a job that would otherwise hold `peak`.
 */
static inline bool qd_budget_is_tight(qd_budget budget, int64_t peak) {
    return budget.bytes < 2 * peak;
}

/* Whether calibration's states stay on the device, which leaves less for statistics.
 * Those keep half, since they save whole passes where states save only copies. */
static inline bool qd_budget_keep_states(qd_budget *budget, int64_t bytes) {
    if (bytes > budget->spare / 2)
        return false;
    budget->statistics = QD_MIN(budget->statistics, budget->spare - bytes);
    return true;
}
