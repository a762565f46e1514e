#include "core/plan/plan_evaluation.h"

#include "core/base/memory.h"
#include "core/plan/plan_text.h"

enum { MOST_KEPT = 1 << 29 }; /* values in a trace */

bool qd_plan_evaluation(qd_planner *p, const char *const *corpus) {
    const qd_text_options *section = &p->options.evaluation.text;
    if (!qd_plan_prompts(p, section, "evaluation_corpus", corpus))
        return false;
    int64_t window = section->window;
    qd_plan_default(p, &p->options.evaluation.text.length,
                    json_integer(qd_is_autoregressive(&p->arch) ? 2048 : QD_MAX(window, 2)));
    if (qd_is_autoregressive(&p->arch)) {
        qd_plan_drop(p, &p->options.evaluation.draws, "on a causal model");
        qd_plan_drop(p, &p->options.evaluation.trajectories, "on a causal model");
    } else if (section->samples * window * p->arch.width > MOST_KEPT) {
        return qd_fail(
            p->err, QD_INVALID,
            "The teacher's state at each commit is kept, so at this window evaluation.samples "
            "can be at most %ld. Lower one of them.",
            MOST_KEPT / (window * p->arch.width));
    }
    return qd_plan_samples(p, section);
}
