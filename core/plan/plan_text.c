#include "core/plan/plan_text.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/plan_decoding.h"

enum { MOST_TOKENS = 1 << 26 }; /* of all samples together */

bool qd_plan_samples(qd_planner *p, const qd_text_options *section) {
    qd_plan_shrink(p, &section->length, p->arch.context, "the model's context");
    int64_t length = section->length;
    if (length > p->arch.context)
        return qd_fail(p->err, QD_INVALID,
                       "%slength is %ld, but the model's context is %d tokens. Lower it.",
                       section->prefix, length, p->arch.context);
    return length * section->samples <= MOST_TOKENS ||
           qd_fail(p->err, QD_INVALID, "%ssamples times %slength is over the limit of %d tokens.",
                   section->prefix, section->prefix, MOST_TOKENS);
}

bool qd_plan_prompts(qd_planner *p, const qd_text_options *section, const char *role,
                     const char *const *field) {
    json_auto_t *corpus = qd_plan_input(p, role, field, "corpus");
    if (!corpus || !qd_plan_decoding(p, section))
        return false;
    if (qd_is_autoregressive(&p->arch))
        return true;
    qd_plan_shrink(p, &section->samples, qd_json_integer(corpus, "rows"), "the corpus");
    return true;
}
