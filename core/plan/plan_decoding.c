#include "core/plan/plan_decoding.h"

#include "core/base/memory.h"
#include "core/model/canvas.h"
#include "core/plan/settings.h"

static bool check_sampling(qd_planner *p, qd_decoding d) {
    if (d.policy == QD_ENTROPY_BOUND && (d.temperature != 0 || d.top_p != 1 || d.top_k))
        return qd_fail(p->err, QD_INVALID,
                       "The policy entropy_bound sets its own temperature at each step. Leave "
                       "temperature, top_p and top_k out.");
    return !qd_is_llada_policy(d.policy) || (d.top_p == 1 && !d.top_k) ||
           qd_fail(
               p->err, QD_INVALID,
               "LLaDA's policies have no top_p or top_k. Leave them out, or choose the policy %s.",
               qd_decodes_in_blocks(&p->arch) ? "threshold" : "maskgit_plus");
}

static bool plan_whole_window(qd_planner *p, const qd_text_options *section) {
    qd_plan_shrink(p, &section->steps, section->window, "the window");
    qd_plan_default(p, &section->steps, json_integer(section->window));
    qd_plan_default(p, &section->block_length, json_integer(section->window));
    qd_decoding d = qd_decoding_of(&p->options, section);
    int32_t blocks = d.window / d.block_length;
    if (d.window % d.block_length || d.steps % blocks)
        return qd_fail(p->err, QD_INVALID,
                       "%sblock_length (%d) must divide the window (%d), and the number of blocks "
                       "must divide the steps (%d).",
                       section->prefix, d.block_length, d.window, d.steps);
    return qd_is_llada_policy(d.policy) || blocks == 1 ||
           qd_fail(p->err, QD_INVALID,
                   "Dream's policies have no blocks. Leave %sblock_length out, or choose the "
                   "policy low_confidence or random.",
                   section->prefix);
}

/* A step runs only one block, so the makers' one step for each token is affordable. */
static bool plan_blocks(qd_planner *p, const qd_text_options *section) {
    int32_t length = p->arch.mask.block;
    bool refines = qd_refines_canvas(&p->arch);
    qd_plan_prefer(p, &section->steps, json_integer(refines ? QD_CANVAS_STEPS : section->window));
    qd_plan_default(p, &section->block_length, json_integer(length));
    if (!refines && section->steps > section->window)
        return qd_fail(p->err, QD_INVALID,
                       "%ssteps is more than the window, but this model commits a token at every "
                       "step. Lower it to %d.",
                       section->prefix, section->window);
    return section->block_length == length ||
           qd_fail(p->err, QD_INVALID,
                   "This model's blocks are %d tokens long. Leave %sblock_length out, or set "
                   "block_size in its config.json.",
                   length, section->prefix);
}

static bool suits(qd_policy policy, const qd_arch *arch) {
    if (qd_is_autoregressive(arch) || policy == QD_GREEDY)
        return qd_is_autoregressive(arch) && policy == QD_GREEDY;
    if (qd_refines_canvas(arch) || policy == QD_ENTROPY_BOUND)
        return qd_refines_canvas(arch) && policy == QD_ENTROPY_BOUND;
    return qd_is_llada_policy(policy) || qd_has_threshold(policy) == qd_decodes_in_blocks(arch);
}

static bool plan_policy(qd_planner *p, const qd_text_options *section) {
    const qd_family *family = p->arch.family;
    bool probing = section == &p->options.probe.text;
    bool in_parts = probing && !qd_decodes_in_blocks(&p->arch) && section->block_length &&
                    section->block_length < section->window;
    if (probing && p->options.states != QD_DECODING_STATES && qd_refines_canvas(&p->arch))
        return qd_fail(p->err, QD_INVALID,
                       "A prior, as in fair-calib, is about masks, and this model has none. Choose "
                       "the method frontier, which calibrates on its own decoding.");
    if (probing && p->options.states != QD_DECODING_STATES)
        qd_plan_drop(p, &section->policy, "on a prior, whose commits are random");
    else
        qd_plan_default(p, &section->policy,
                        json_string(in_parts ? "low_confidence" : qd_family_policy(family)));
    if (qd_has_threshold(section->policy))
        qd_plan_default(p, &section->threshold,
                        json_real(qd_rewrites(section->policy) ? 0.5 : family->threshold));
    else
        qd_plan_drop(p, &section->threshold, "under this policy");
    return suits(section->policy, &p->arch) ||
           qd_fail(p->err, QD_INVALID,
                   "That policy is not for %s models. Choose %s, or leave %spolicy out.",
                   family->name, qd_family_policy(family), section->prefix);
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
    if (!plan_policy(p, section))
        return false;
    if (qd_is_autoregressive(&p->arch)) {
        const void *const unused[] = {&section->steps, &section->block_length,
                                      &p->options.order_temperature};
        for (size_t i = 0; i < QD_COUNT(unused); i++)
            qd_plan_drop(p, unused[i], "on a causal model");
        return true;
    }
    return (qd_decodes_in_blocks(&p->arch) ? plan_blocks : plan_whole_window)(p, section) &&
           check_sampling(p, qd_decoding_of(&p->options, section));
}
