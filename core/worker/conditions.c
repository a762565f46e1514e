#include "core/worker/conditions.h"

#include "core/base/memory.h"
#include "core/plan/identity.h"
#include "core/plan/options.h"
#include "core/plan/settings.h"
#include "core/worker/cache.h"

/* Stored diagnostics have these numbers, and are compared with new ones. */
static const int policy_numbers[] = {
    [QD_LOW_CONFIDENCE] = 0, [QD_RANDOM] = 1,  [QD_ORIGIN] = 2, [QD_MASKGIT_PLUS] = 3,
    [QD_TOPK_MARGIN] = 4,    [QD_ENTROPY] = 5, [QD_GREEDY] = 6};

/* NULL if no row has one. */
static json_t *digest_answers(const qd_evaluation *e) {
    json_auto_t *answers = json_array();
    for (int32_t i = 0; i < e->rows.count; i++)
        json_array_append_new(answers, json_pack("s?", e->rows.items[i].answer));
    return qd_evaluation_answers(e) ? json_string(qd_digest_of(answers).hex) : NULL;
}

json_t *qd_decoding_conditions(const qd_evaluation *e) {
    const qd_job_options *options = &e->w->options;
    qd_decoding d = qd_decoding_of(options, &options->evaluation.text);
    bool random = d.policy == QD_RANDOM || d.policy == QD_ORIGIN;
    json_t *conditions = qd_worker_teacher_key(e->w);
    json_object_update_new(
        conditions,
        json_pack("{s:s, s:[iiii], s:O*}", "prompts", qd_sequences_digest(&e->prompts).hex,
                  "decoding", policy_numbers[d.policy], d.window, d.steps, d.block_length, "seed",
                  random ? qd_job_options_get(options, &options->seed) : NULL));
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

char *qd_evaluation_journal(const qd_evaluation *e, const char *name) {
    json_auto_t *key = qd_evaluation_key(e);
    json_object_set(key, "trajectories",
                    qd_job_options_get(&e->w->options, &e->w->options.evaluation.trajectories));
    QD_AUTOFREE char *keyed = qd_format("%s-%s", name, qd_digest_of(key).hex);
    return qd_worker_journal(e->w, keyed);
}
