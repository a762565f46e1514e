#include "core/worker/conditions.h"

#include "core/base/memory.h"
#include "core/plan/identity.h"
#include "core/plan/options.h"
#include "core/plan/settings.h"
#include "core/worker/cache.h"

/* Stored diagnostics have these numbers, and are compared with new ones. */
static const int policy_numbers[] = {
    [QD_LOW_CONFIDENCE] = 0, [QD_RANDOM] = 1,      [QD_ORIGIN] = 2,
    [QD_MASKGIT_PLUS] = 3,   [QD_TOPK_MARGIN] = 4, [QD_ENTROPY] = 5,
    [QD_GREEDY] = 6,         [QD_THRESHOLD] = 7,   [QD_JOINT_THRESHOLD] = 8};

/* A row's answer, and any choices. */
static json_t *marking_of(const qd_prompt *row, int32_t draws) {
    if (!row->choice_count)
        return json_pack("s?", row->answer);
    json_t *all = json_pack("[ii]", row->right_choice, draws);
    for (const qd_prompt_choice *c = row->choices; c < row->choices + row->choice_count; c++)
        json_array_append_new(all, json_string(qd_hash(c->tokens.ids, c->tokens.count * 4).hex));
    return all;
}

/* NULL if no row has one. */
static json_t *digest_answers(const qd_evaluation *e) {
    json_auto_t *answers = json_array();
    for (int32_t i = 0; i < e->rows.count; i++)
        json_array_append_new(answers,
                              marking_of(&e->rows.items[i], e->w->options.evaluation.choice_draws));
    return qd_evaluation_answers(e) ? json_string(qd_digest_of(answers).hex) : NULL;
}

json_t *qd_decoding_conditions(const qd_evaluation *e) {
    const qd_job_options *options = &e->w->options;
    qd_decoding d = qd_decoding_of(options, &options->evaluation.text);
    bool random = d.policy == QD_RANDOM || d.policy == QD_ORIGIN;
    json_t *conditions = qd_worker_teacher_key(e->w);
    json_object_update_new(
        conditions,
        json_pack("{s:s, s:[iiii], s:O*, s:O*}", "prompts", qd_sequences_digest(&e->prompts).hex,
                  "decoding", policy_numbers[d.policy], d.window, d.steps, d.block_length, "seed",
                  random ? qd_job_options_get(options, &options->seed) : NULL, "threshold",
                  qd_job_options_get(options, &options->evaluation.text.threshold)));
    return conditions;
}

json_t *qd_evaluation_conditions(const qd_evaluation *e) {
    json_t *conditions = qd_decoding_conditions(e);
    json_object_update_new(
        conditions,
        json_pack("{s:s, s:O*, s:o*}", "samples", qd_sequences_digest(&e->samples).hex, "draws",
                  qd_job_options_get(&e->w->options, &e->w->options.evaluation.draws), "answers",
                  digest_answers(e)));
    return conditions;
}

json_t *qd_evaluation_key(const qd_evaluation *e) {
    json_t *key = qd_evaluation_conditions(e);
    json_object_set_new(key, "domains", json_string(qd_sequences_digest(&e->domains.samples).hex));
    return key;
}

json_t *qd_task_conditions(const qd_evaluation *e, size_t index) {
    const qd_job_options *options = &e->w->options;
    QD_AUTOFREE char *role = qd_format(QD_TASK_ROLE, index);
    json_t *conditions = qd_decoding_conditions(e);
    json_object_del(conditions, "prompts");
    json_object_update_new(conditions, json_pack("{s:o, s:i, s:i}", "corpus",
                                                 qd_identity_of(qd_worker_input(e->w, role)),
                                                 "rows", e->tasks[index].count, "draws",
                                                 options->evaluation.choice_draws));
    return conditions;
}

char *qd_evaluation_journal(const qd_evaluation *e, const char *name) {
    json_auto_t *key = qd_evaluation_key(e);
    json_object_set(key, "trajectories",
                    qd_job_options_get(&e->w->options, &e->w->options.evaluation.trajectories));
    QD_AUTOFREE char *keyed = qd_format("%s-%s", name, qd_digest_of(key).hex);
    return qd_worker_journal(e->w, keyed);
}
