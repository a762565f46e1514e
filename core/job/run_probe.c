/* The `probe` job, and the prior for `quantize`. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/statistics.h"
#include "core/job/options.h"
#include "core/job/settings.h"
#include "core/job/worker.h"

/* Named by all that the prior depends on, so that reusing one never changes a result. */
static char *cache_path(qd_worker *w, const qd_sequences *prompts) {
    qd_digest program;
    int64_t size;
    if (!qd_file_hash("/proc/self/exe", &program, &size, w->err))
        return NULL;
    json_auto_t *request = qd_options_nest(w->options);
    json_auto_t *key =
        json_pack("[O, O, O, s, s]", json_object_get(qd_worker_input(w, "checkpoint"), "sha256"),
                  json_object_get(request, "probe"), json_object_get(request, "seed"), program.hex,
                  w->device->name);
    QD_AUTOFREE char *text = json_dumps(key, 0);
    qd_hasher *hasher = qd_hasher_new();
    qd_hasher_add(hasher, text, strlen(text));
    qd_hasher_add(hasher, prompts->starts, ((size_t)prompts->count + 1) * 4);
    qd_hasher_add(hasher, prompts->tokens, (size_t)qd_sequences_rows(prompts) * 4);
    QD_AUTOFREE char *cache = qd_worker_path(w, "cache");
    return qd_format("%s/%s/prior-%s.json", w->folder, qd_path_exists(cache) ? "cache" : "work",
                     qd_hasher_finish(hasher).hex);
}

static json_t *probe(qd_worker *w, const qd_weights *teacher, const qd_sequences *prompts) {
    qd_progress progress = qd_worker_stage(w, "probe", qd_decoding_cost(w, "probe."));
    QD_AUTOFREE char *path = cache_path(w, prompts);
    if (!path)
        return NULL;
    bool reused = qd_path_exists(path);
    json_object_set_new(json_object_get(w->result, "probe"), "reused", json_boolean(reused));
    if (reused)
        return qd_json_load(path, 0, w->err);
    qd_probing probing = qd_probing_of(w->options);
    qd_model *model = qd_model_new(w->device, teacher, w->device->ops->spare_bytes());
    json_auto_t *prior = qd_prior_probe(model, prompts, &probing, progress);
    qd_model_free(model);
    if (json_is_null(json_array_get(json_object_get(prior, "weights"), 0))) {
        qd_error_set(w->err, QD_INVALID,
                     "The model's logits are not finite. Check that the checkpoint itself runs.");
        return NULL;
    }
    return qd_json_save(path, prior, w->err) ? json_incref(prior) : NULL;
}

static json_t *named_prior(qd_worker *w) {
    QD_AUTOFREE char *path = qd_worker_path(w, "inputs/prior");
    json_auto_t *diagnostics = qd_json_load(path, 0, w->err);
    json_t *prior = json_incref(json_object_get(diagnostics, "prior"));
    json_object_del(prior, "spearman");
    return prior;
}

json_t *qd_stage_probe(qd_worker *w, const qd_weights *teacher) {
    qd_sequences prompts = {0};
    json_t *prior = NULL;
    if (qd_worker_input(w, "prior") && qd_json_is(w->options, "type", "quantize"))
        prior = named_prior(w);
    else if (qd_worker_prompts(w, &prompts, NULL, &teacher->arch, "corpus", "probe."))
        prior = probe(w, teacher, &prompts);
    qd_sequences_free(&prompts);
    if (!prior)
        return NULL;
    json_object_set(prior, "floor", json_object_get(w->options, "probe.floor"));
    return qd_worker_publish(w, json_pack("{s:o}", "prior", prior)) ? prior : NULL;
}

static double *weights_of(const json_t *prior, size_t count) {
    double *weights = QD_NEW(double, count);
    for (size_t i = 0; i < count; i++)
        weights[i] = json_number_value(json_array_get(json_object_get(prior, "weights"), i));
    return weights;
}

bool qd_run_probe(qd_worker *w) {
    qd_weights *teacher = qd_worker_open_model(w, "checkpoint");
    json_t *prior = teacher ? qd_stage_probe(w, teacher) : NULL;
    qd_weights_close(teacher);
    if (!prior || !qd_worker_input(w, "prior"))
        return prior;
    json_auto_t *other = named_prior(w);
    if (!other)
        return false;
    size_t count = (size_t)qd_setting(w->options, "probe.", "window");
    QD_AUTOFREE double *first = weights_of(prior, count);
    QD_AUTOFREE double *second = weights_of(other, count);
    json_object_set_new(prior, "spearman", qd_json_number(qd_spearman(first, second, count)));
    return qd_worker_publish(w, json_object());
}
