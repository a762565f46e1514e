#include "core/worker/run_evaluate.h"

#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/experts.h"
#include "core/eval/flips.h"
#include "core/eval/layers.h"
#include "core/eval/perplexity.h"
#include "core/plan/options.h"
#include "core/plan/settings.h"
#include "core/quant/plain.h"
#include "core/worker/cache.h"
#include "core/worker/conditions.h"
#include "core/worker/diagnostics.h"
#include "core/worker/evaluate_text.h"
#include "core/worker/grids.h"
#include "core/worker/judge.h"
#include "core/worker/models.h"
#include "core/worker/progress.h"

static bool trace_teacher(qd_evaluation *e) {
    qd_worker *w = e->w;
    qd_decoding settings = qd_decoding_of(&w->options, &w->options.evaluation.text);
    settings.revisit = true;
    qd_trace *trace = &e->traces[QD_TEACHER];
    *trace = qd_trace_new(e->arch, &e->prompts, settings, true);
    QD_AUTOFREE char *path = qd_worker_cache_path(w, "trajectories", qd_decoding_conditions(e));
    json_object_set_new(json_object_get(w->result, "evaluation"), "teacher_reused",
                        json_boolean(path && qd_path_exists(path)));
    return path && qd_worker_trace(w, trace, path, e->models[QD_TEACHER], QD_PART_TEACHER_TEXT);
}

/* What is measured on the teacher's states and on fixed text: flips and perplexity. */
static json_t *measure(const qd_evaluation *e, qd_model *quantized, json_t *details) {
    qd_worker *w = e->w;
    qd_model *teacher = e->models[QD_TEACHER];
    bool reference = quantized != e->models[QD_QUANTIZED];
    QD_AUTOFREE char *flips = qd_evaluation_journal(e, reference ? "reference-flips" : "flips");
    QD_AUTOFREE char *scores = qd_evaluation_journal(e, reference ? "reference-scores" : "scores");
    json_t *parts = json_object();
    if (!qd_is_autoregressive(e->arch))
        json_object_set_new(parts, "flips",
                            qd_flips(details, &e->traces[QD_TEACHER], teacher, quantized, flips,
                                     qd_worker_begin(w, QD_PART_FLIPS)));
    if (e->samples.count)
        json_object_set_new(parts, "perplexity",
                            qd_perplexity(teacher, quantized, &e->samples,
                                          w->options.evaluation.draws, scores,
                                          qd_worker_begin(w, QD_PART_PERPLEXITY)));
    return parts;
}

static bool add_reference(qd_evaluation *e, const qd_recipe *recipe, int64_t budget) {
    qd_worker *w = e->w;
    QD_AUTOFREE char *path =
        qd_worker_cache_path(w, "reference",
                             json_pack("[o, o]", qd_evaluation_conditions(e),
                                       qd_assignment_to_json(e->arch, recipe->assignment)));
    if (!path || qd_path_exists(path))
        return path &&
               json_object_set_new(e->parts, "reference", qd_json_load(path, 0, w->err)) == 0;
    qd_plain_weights plain = qd_plainly_rounded(e->models[QD_TEACHER]->weights, recipe->assignment);
    qd_model *model = qd_model_new(w->device, &plain.weights, budget);
    json_t *parts = measure(e, model, NULL);
    qd_model_free(model);
    json_object_set_new(e->parts, "reference", parts);
    return !qd_worker_may_share(w) || qd_json_save(path, parts, w->err);
}

/* A rotated artifact's states can only be compared with those of a teacher that is turned alike.
 * Returns whether the errors are finite. */
static bool add_layer_errors(const qd_evaluation *e, const qd_recipe *recipe) {
    qd_model *teacher = e->models[QD_TEACHER];
    qd_weights *rotated = qd_recipe_view(recipe, teacher->weights, e->w->device);
    qd_progress_report(qd_worker_begin(e->w, QD_PART_LAYERS), 0, 1);
    if (rotated)
        teacher = qd_model_new(e->w->device, rotated, 0);
    qd_sequences halfway = {0};
    for (int32_t prompt = 0; !qd_is_autoregressive(e->arch) && prompt < e->prompts.count; prompt++)
        qd_trace_state(&halfway, &e->traces[QD_TEACHER], prompt,
                       e->traces[QD_TEACHER].settings.steps / 2);
    json_auto_t *errors = qd_layer_errors(teacher, e->models[QD_QUANTIZED],
                                          qd_is_autoregressive(e->arch) ? &e->samples : &halfway);
    qd_sequences_free(&halfway);
    if (rotated)
        qd_model_free(teacher);
    qd_weights_close(rotated);
    json_t *layers = qd_worker_layers(e->w, e->arch);
    bool finite = true;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        json_object_update(json_array_get(layers, i), json_array_get(errors, i));
        finite = finite && json_is_number(json_object_get(json_array_get(errors, i), "error"));
    }
    json_object_update_new(e->parts, qd_experts_part(layers));
    return finite;
}

/* An earlier run's may have had other settings. */
static void drop_evaluation(json_t *diagnostics) {
    const char *name;
    json_t *part;
    void *next;
    json_object_foreach_safe (diagnostics, next, name, part) {
        if (strcmp(name, "prior") != 0 && strcmp(name, "layers") != 0)
            json_object_del(diagnostics, name);
    }
}

/* `recipe` is the one that the artifact was made with. */
static bool evaluate(qd_evaluation *e, const qd_recipe *recipe, int64_t budget) {
    qd_worker *w = e->w;
    if (!qd_is_autoregressive(e->arch) && !trace_teacher(e))
        return false;
    json_t *details = qd_is_autoregressive(e->arch) ? NULL : json_array();
    json_object_update_new(e->parts, measure(e, e->models[QD_QUANTIZED], details));
    json_object_update_new(e->parts, json_pack("{s:o*, s:o}", "flip_details", details, "conditions",
                                               qd_evaluation_conditions(e)));
    if (w->options.evaluation.own_text)
        qd_evaluate_own_text(e);
    qd_evaluation_add_token_text(e);
    bool finite = add_layer_errors(e, recipe);
    drop_evaluation(w->diagnostics);
    qd_model_free(e->models[QD_QUANTIZED]); /* the reference takes its place */
    e->models[QD_QUANTIZED] = NULL;
    return (!w->options.evaluation.reference || add_reference(e, recipe, budget)) &&
           qd_worker_publish(w, json_incref(e->parts)) &&
           (finite || w->device->count ||
            qd_fail(w->err, QD_INVALID,
                    "The output is not finite on the evaluation text; the layers' "
                    "diagnostics show from where. Check that the checkpoint itself runs."));
}

bool qd_evaluation_measure(qd_evaluation *e, const qd_weights *teacher, const qd_weights *quantized,
                           const qd_recipe *recipe) {
    qd_device *device = e->w->device;
    /* Packed weights take about a third of what the teacher's do. */
    int64_t quarter = device->budget.weights / 4;
    e->models[QD_TEACHER] = qd_model_new(device, teacher, 3 * quarter);
    e->models[QD_QUANTIZED] = qd_model_new(device, quantized, quarter);
    e->parts = json_object();
    bool ok = evaluate(e, recipe, quarter);
    for (int side = 0; side < QD_SIDES; side++) {
        qd_model_free(e->models[side]);
        qd_trace_free(&e->traces[side]);
    }
    json_decref(e->parts);
    return ok;
}

bool qd_evaluation_run(qd_evaluation *e, const qd_weights *teacher, const char *artifact_folder) {
    qd_worker *w = e->w;
    QD_JOB_OPTIONS options = {0};
    QD_AUTOFREE qd_assignment *assignment =
        qd_artifact_options(&options, artifact_folder, w->err)
            ? qd_worker_assignment(w, &options, (const qd_checkpoint *)teacher)
            : NULL;
    qd_weights *quantized = assignment ? qd_worker_open_artifact(w, artifact_folder) : NULL;
    if (!quantized)
        return false;
    qd_recipe recipe = qd_recipe_of(&options, assignment);
    bool ok = qd_evaluation_measure(e, teacher, quantized, &recipe) && qd_judge(w);
    qd_weights_close(quantized);
    return ok;
}

bool qd_run_evaluate(qd_worker *w) {
    qd_weights *teacher = qd_worker_open_model(w, "checkpoint");
    if (!teacher)
        return false;
    QD_AUTOFREE char *folder = qd_worker_path(w, "inputs/artifact");
    qd_evaluation e = {.w = w, .arch = &teacher->arch};
    bool ok = qd_evaluation_read(&e) && qd_evaluation_run(&e, teacher, folder);
    qd_evaluation_free(&e);
    qd_weights_close(teacher);
    return ok;
}
