#include "core/worker/run_evaluate.h"

#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/experts.h"
#include "core/eval/layers.h"
#include "core/plan/gates.h"
#include "core/plan/grid_budget.h"
#include "core/plan/options.h"
#include "core/plan/plan_evaluation.h"
#include "core/plan/settings.h"
#include "core/worker/accuracy.h"
#include "core/worker/cache.h"
#include "core/worker/conditions.h"
#include "core/worker/diagnostics.h"
#include "core/worker/evaluate_text.h"
#include "core/worker/events.h"
#include "core/worker/export.h"
#include "core/worker/judge.h"
#include "core/worker/models.h"
#include "core/worker/progress.h"
#include "core/worker/students.h"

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
                       e->traces[QD_TEACHER].steps[prompt] / 2);
    json_auto_t *errors = qd_layer_errors(teacher, e->models[QD_QUANTIZED],
                                          qd_is_autoregressive(e->arch) ? &e->samples : &halfway,
                                          qd_layer_error_tokens(e->w->options.effort, e->arch));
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
        if (strcmp(name, "prior") != 0 && strcmp(name, "layers") != 0 &&
            strcmp(name, "tensors") != 0)
            json_object_del(diagnostics, name);
    }
}

/* These come first, since the card leads with them and the artifact waits for its card. One with
 * gates is announced when the job ends, so that nobody gets it unjudged. */
static bool add_domains(qd_evaluation *e, qd_students *students) {
    qd_worker *w = e->w;
    if (e->domains.samples.count) {
        json_t *part = qd_students_domains(students);
        const json_t *worst = qd_worst_domain(part);
        if (!json_is_number(json_object_get(worst, "kl")) && !w->device->count)
            qd_worker_warn(w, "The output is not finite on the built-in text of the kind %s.",
                           qd_json_string(worst, "name"));
        if (!qd_worker_publish(w, json_pack("{s:o}", "domains", part)))
            return false;
    }
    return qd_has_gates(&w->options) || qd_announce_artifact(w, w->err);
}

/* All that is measured for plain rounding too. */
static bool add_measures(qd_evaluation *e, qd_students *students) {
    if (!add_domains(e, students))
        return false;
    qd_students_add_perplexity(students);
    if (!qd_is_autoregressive(e->arch)) {
        if (!trace_teacher(e))
            return false;
        qd_students_add_flips(students);
    }
    return qd_students_add_reference(students);
}

/* `recipe` is the one that the artifact was made with. */
static bool evaluate(qd_evaluation *e, const qd_recipe *recipe, int64_t budget) {
    qd_worker *w = e->w;
    drop_evaluation(w->diagnostics);
    qd_students *students = qd_students_new(e, recipe, budget);
    bool ok = students && add_measures(e, students);
    qd_students_free(students);
    if (!ok)
        return false;
    json_object_set_new(e->parts, "conditions", qd_evaluation_conditions(e));
    if (w->options.evaluation.own_text && !qd_is_autoregressive(e->arch))
        qd_evaluate_own_text(e);
    if (!qd_evaluate_accuracy(e))
        return false;
    qd_evaluation_add_token_text(e);
    const json_t *kl = json_object_get(json_object_get(e->parts, "perplexity"), "kl");
    bool finite = add_layer_errors(e, recipe) && !json_is_null(kl);
    return qd_worker_publish(w, json_incref(e->parts)) &&
           (finite || w->device->count ||
            qd_fail(w->err, QD_INVALID,
                    "The output is not finite on the evaluation text; the layers' "
                    "diagnostics may show from where. Check that the checkpoint itself runs."));
}

bool qd_evaluation_measure(qd_evaluation *e, const qd_weights *teacher, const qd_weights *quantized,
                           const qd_recipe *recipe) {
    qd_device *device = e->w->device;
    /* Packed weights take about a third of what the teacher's do. */
    int64_t share = device->budget.weights / (qd_runs_reference(&e->w->options, recipe) ? 5 : 4);
    e->models[QD_TEACHER] = qd_model_new(device, teacher, 3 * share);
    e->models[QD_QUANTIZED] = qd_model_new(device, quantized, share);
    e->parts = json_object();
    bool ok = evaluate(e, recipe, share);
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
            ? qd_artifact_assignment(&options, artifact_folder, &teacher->arch,
                                     ((const qd_checkpoint *)teacher)->type, w->err)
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
