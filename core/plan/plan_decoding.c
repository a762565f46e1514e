#include "core/plan/plan_decoding.h"

#include "core/base/memory.h"
#include "core/plan/settings.h"

static bool is_llada_policy(qd_policy policy) {
    return policy == QD_LOW_CONFIDENCE || policy == QD_RANDOM;
}

static bool check_policy(qd_planner *p, const qd_text_options *section, qd_decoding d) {
    int32_t blocks = d.window / d.block_length;
    if (d.window % d.block_length || d.steps % blocks)
        return qd_fail(p->err, QD_INVALID,
                       "%sblock_length (%d) must divide the window (%d), and the number of blocks "
                       "must divide the steps (%d).",
                       section->prefix, d.block_length, d.window, d.steps);
    if (!is_llada_policy(d.policy) && blocks > 1)
        return qd_fail(p->err, QD_INVALID,
                       "Dream's policies have no blocks. Leave %sblock_length out, or choose the "
                       "policy low_confidence or random.",
                       section->prefix);
    if (is_llada_policy(d.policy) && (d.top_p < 1 || d.top_k))
        return qd_fail(p->err, QD_INVALID,
                       "LLaDA's policies have no top_p or top_k. Leave them out, or choose the "
                       "policy maskgit_plus.");
    return true;
}

bool qd_plan_decoding(qd_planner *p, const qd_text_options *section) {
    static const char to_context[] = "the model's context";
    int32_t context = p->arch.context;
    qd_plan_shrink(p, &section->window, QD_MAX(context / 4, 1), to_context);
    int32_t window = section->window;
    if (window >= context)
        return qd_fail(
            p->err, QD_INVALID,
            "%swindow is %d, which leaves no room for a prompt in the model's context of "
            "%d tokens. Lower it.",
            section->prefix, window, context);
    qd_plan_shrink(p, &section->prompt_length, QD_MAX((context - window) / 2, 1), to_context);
    if (section->prompt_length + window > context)
        return qd_fail(p->err, QD_INVALID,
                       "%sprompt_length and the window are together over the model's context of %d "
                       "tokens. Lower one.",
                       section->prefix, context);
    if (section != &p->options.probe.text)
        qd_plan_default(p, &section->policy, json_string(qd_family_policy(p->arch.family)));
    if (qd_is_autoregressive(&p->arch) !=
        (qd_decoding_of(&p->options, section).policy == QD_GREEDY))
        return qd_fail(p->err, QD_INVALID,
                       "That policy is not for %s models. Choose %s, or leave %spolicy out.",
                       p->arch.family->name, qd_family_policy(p->arch.family), section->prefix);
    if (qd_is_autoregressive(&p->arch)) {
        const void *const unused[] = {&section->steps, &section->block_length,
                                      &p->options.order_temperature};
        for (size_t i = 0; i < QD_COUNT(unused); i++)
            qd_plan_drop(p, unused[i], "on a causal model");
        return true;
    }
    qd_plan_shrink(p, &section->steps, window, "the window");
    qd_plan_default(p, &section->steps, json_integer(window));
    qd_plan_default(p, &section->block_length, json_integer(window));
    return check_policy(p, section, qd_decoding_of(&p->options, section));
}
