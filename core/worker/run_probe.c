#include "core/worker/run_probe.h"

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/statistics.h"
#include "core/plan/options.h"
#include "core/plan/settings.h"
#include "core/quant/frontier.h"
#include "core/worker/cache.h"
#include "core/worker/diagnostics.h"
#include "core/worker/mixing.h"
#include "core/worker/models.h"
#include "core/worker/progress.h"
#include "kernels/math/random.h"

static char *cache_path(qd_worker *w, const char *kind, const qd_sequences *prompts) {
    return qd_worker_cache_path(
        w, kind,
        json_pack("[o, o, I, s]", qd_worker_teacher_key(w),
                  qd_job_options_section(&w->options, &w->options.probe.enabled),
                  (json_int_t)w->options.seed, qd_sequences_digest(prompts).hex));
}

json_t *qd_worker_probe(qd_worker *w, const qd_weights *teacher, const qd_sequences *prompts) {
    qd_progress progress = qd_worker_begin(w, QD_PART_PROBE);
    QD_AUTOFREE char *path = cache_path(w, "prior", prompts);
    if (!path)
        return NULL;
    bool reused = qd_path_exists(path);
    json_object_set_new(json_object_get(w->result, "probe"), "reused", json_boolean(reused));
    if (reused)
        return qd_json_load(path, 0, w->err);
    qd_probing probing = qd_probing_of(&w->options);
    qd_model *model = qd_model_new(w->device, teacher, w->device->budget.weights);
    QD_AUTOFREE char *journal = qd_worker_journal(w, qd_path_name(path));
    json_auto_t *prior = qd_prior_probe(model, prompts, &probing, journal, progress);
    qd_model_free(model);
    if (json_is_null(json_array_get(json_object_get(prior, "weights"), 0))) {
        qd_error_set(w->err, QD_INVALID,
                     "The model's logits are not finite. Check that the checkpoint itself runs.");
        return NULL;
    }
    return !qd_worker_may_share(w) || qd_json_save(path, prior, w->err) ? json_incref(prior) : NULL;
}

static json_t *named_prior(qd_worker *w) {
    QD_AUTOFREE char *path = qd_worker_path(w, "inputs/prior");
    json_auto_t *diagnostics = qd_json_load(path, 0, w->err);
    json_t *prior = json_incref(json_object_get(diagnostics, "prior"));
    json_object_del(prior, "spearman");
    return prior;
}

json_t *qd_worker_prior(qd_worker *w, const qd_weights *teacher) {
    qd_sequences prompts = {0};
    json_t *prior = NULL;
    if (qd_worker_input(w, "prior") && w->options.type == QD_QUANTIZE)
        prior = named_prior(w);
    else if (qd_worker_mix_prompts(w, &prompts, &teacher->arch))
        prior = qd_worker_probe(w, teacher, &prompts);
    qd_sequences_free(&prompts);
    if (!prior)
        return NULL;
    json_object_set(prior, "floor", qd_job_options_get(&w->options, &w->options.probe.floor));
    return qd_worker_publish(w, json_pack("{s:o}", "prior", prior)) ? prior : NULL;
}

float *qd_worker_states_of(qd_worker *w, qd_sequences *states, const qd_weights *teacher,
                           const qd_sequences *prompts) {
    const qd_arch *arch = &teacher->arch;
    qd_decoding settings = qd_decoding_of(&w->options, &w->options.probe.text);
    qd_trace trace = qd_trace_new(arch, prompts, settings, false);
    qd_frontier frontier = {.floor = (float)w->options.probe.floor,
                            .horizon = (float)w->options.probe.horizon,
                            .doubt = (float)w->options.probe.doubt};
    float *weights = NULL;
    QD_AUTOFREE char *path = cache_path(w, "states", prompts);
    qd_model *model = qd_model_new(w->device, teacher, w->device->budget.weights);
    if (path && qd_worker_trace(w, &trace, path, model, QD_PART_PROBE))
        weights = qd_frontier_states(states, model, &trace, w->options.calibration.text.samples,
                                     frontier, qd_key((uint64_t)w->options.seed, QD_SEED_STATES));
    qd_model_free(model);
    qd_trace_free(&trace);
    return weights;
}

float *qd_worker_decode_states(qd_worker *w, qd_sequences *states, const qd_weights *teacher) {
    qd_sequences prompts = {0};
    float *weights = qd_worker_mix_prompts(w, &prompts, &teacher->arch)
                         ? qd_worker_states_of(w, states, teacher, &prompts)
                         : NULL;
    qd_sequences_free(&prompts);
    return weights;
}

bool qd_run_probe(qd_worker *w) {
    qd_weights *teacher = qd_worker_open_model(w, "checkpoint");
    json_t *prior = teacher ? qd_worker_prior(w, teacher) : NULL;
    qd_weights_close(teacher);
    if (!prior || !qd_worker_input(w, "prior"))
        return prior;
    json_auto_t *other = named_prior(w);
    if (!other)
        return false;
    size_t count = (size_t)w->options.probe.text.window;
    QD_AUTOFREE double *first = qd_json_doubles(json_object_get(prior, "weights"));
    QD_AUTOFREE double *second = qd_json_doubles(json_object_get(other, "weights"));
    json_object_set_new(prior, "spearman", qd_json_number(qd_spearman(first, second, count)));
    return qd_worker_publish(w, json_object());
}
