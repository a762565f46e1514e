/* The `evaluate` job, which is also the last stage of `quantize`. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/experts.h"
#include "core/eval/flips.h"
#include "core/eval/layers.h"
#include "core/eval/perplexity.h"
#include "core/export/artifact.h"
#include "core/job/evaluation.h"
#include "core/job/gates.h"
#include "core/job/identity.h"
#include "core/job/options.h"
#include "core/job/settings.h"
#include "core/quant/plain.h"
#include "core/quant/rotate.h"

static const char section[] = "evaluation.";

/* NULL if no row has one. */
static json_t *digest_answers(const qd_evaluation *e) {
    json_auto_t *answers = json_array();
    for (int32_t i = 0; i < e->rows.count; i++)
        json_array_append_new(answers, json_pack("s?", e->rows.items[i].answer));
    return qd_evaluation_answers(e) ? json_string(qd_digest_of(answers).hex) : NULL;
}

/* All that the teacher's decoding of the prompts depends on, but for the machine. */
static json_t *decoding_conditions(const qd_evaluation *e) {
    const json_t *options = e->w->options;
    qd_decoding d = qd_decoding_of(options, section);
    bool random = d.policy == QD_RANDOM || d.policy == QD_ORIGIN;
    json_t *conditions = qd_worker_teacher_key(e->w);
    json_object_update_new(conditions,
                           json_pack("{s:s, s:[iiii], s:O*}", "prompts",
                                     qd_sequences_digest(&e->prompts).hex, "decoding", d.policy,
                                     d.window, d.steps, d.block_length, "seed",
                                     random ? json_object_get(options, "seed") : NULL));
    return conditions;
}

/* All that a figure depends on, but for the artifact and the machine. */
static json_t *conditions_of(const qd_evaluation *e) {
    json_t *conditions = decoding_conditions(e);
    json_object_update_new(conditions, json_pack("{s:s, s:O*, s:o*}", "samples",
                                                 qd_sequences_digest(&e->samples).hex, "draws",
                                                 json_object_get(e->w->options, "evaluation.draws"),
                                                 "answers", digest_answers(e)));
    return conditions;
}

char *qd_evaluation_journal(const qd_evaluation *e, const char *name) {
    json_auto_t *key = conditions_of(e);
    json_object_set(key, "trajectories", json_object_get(e->w->options, "evaluation.trajectories"));
    QD_AUTOFREE char *keyed = qd_format("%s-%s", name, qd_digest_of(key).hex);
    return qd_worker_journal(e->w, keyed);
}

static bool trace_teacher(qd_evaluation *e) {
    qd_worker *w = e->w;
    qd_decoding settings = qd_decoding_of(w->options, section);
    settings.revisit = true;
    qd_trace *trace = &e->traces[QD_TEACHER];
    *trace = qd_trace_new(e->arch, &e->prompts, settings, true);
    QD_AUTOFREE char *path = qd_worker_cache_path(w, "trajectories", decoding_conditions(e));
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
    if (!e->arch->causal)
        json_object_set_new(parts, "flips",
                            qd_flips(details, &e->traces[QD_TEACHER], teacher, quantized, flips,
                                     qd_worker_begin(w, QD_PART_FLIPS)));
    if (e->samples.count)
        json_object_set_new(parts, "perplexity",
                            qd_perplexity(teacher, quantized, &e->samples,
                                          qd_setting(w->options, section, "draws"), scores,
                                          qd_worker_begin(w, QD_PART_PERPLEXITY)));
    return parts;
}

static bool add_reference(qd_evaluation *e, const json_t *options, int64_t budget) {
    qd_worker *w = e->w;
    json_auto_t *grid = qd_grid_options(options);
    QD_AUTOFREE char *path =
        qd_worker_cache_path(w, "reference", json_pack("[o, O]", conditions_of(e), grid));
    if (!path || qd_path_exists(path))
        return path &&
               json_object_set_new(e->parts, "reference", qd_json_load(path, 0, w->err)) == 0;
    const qd_checkpoint *source = (const qd_checkpoint *)e->models[QD_TEACHER]->weights;
    qd_plain_weights plain =
        qd_plainly_rounded(&source->weights, qd_recipe_of(grid, source->type).scheme);
    qd_model *model = qd_model_new(w->device, &plain.weights, budget);
    json_t *parts = measure(e, model, NULL);
    qd_model_free(model);
    json_object_set_new(e->parts, "reference", parts);
    return !qd_worker_may_share(w) || qd_json_save(path, parts, w->err);
}

/* A rotated artifact's states can only be compared with those of a teacher that is turned alike.
 * Returns whether the errors are finite. */
static bool add_layer_errors(const qd_evaluation *e, const json_t *options) {
    qd_model *teacher = e->models[QD_TEACHER];
    qd_weights *rotated = NULL;
    qd_progress_report(qd_worker_begin(e->w, QD_PART_LAYERS), 0, 1);
    if (qd_json_is(options, "transform", "hadamard")) {
        rotated = qd_rotated_weights(teacher->weights, e->w->device,
                                     (uint64_t)qd_json_integer(options, "seed"));
        teacher = qd_model_new(e->w->device, rotated, 0);
    }
    qd_sequences halfway = {0};
    for (int32_t prompt = 0; !e->arch->causal && prompt < e->prompts.count; prompt++)
        qd_trace_state(&halfway, &e->traces[QD_TEACHER], prompt,
                       e->traces[QD_TEACHER].settings.steps / 2);
    json_auto_t *errors =
        qd_layer_errors(teacher, e->models[QD_QUANTIZED], e->arch->causal ? &e->samples : &halfway);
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

/* `options` are those that the artifact was made with. */
static bool evaluate(qd_evaluation *e, const json_t *options, int64_t budget) {
    qd_worker *w = e->w;
    if (!e->arch->causal && !trace_teacher(e))
        return false;
    json_t *details = e->arch->causal ? NULL : json_array();
    json_object_update_new(e->parts, measure(e, e->models[QD_QUANTIZED], details));
    json_object_update_new(e->parts, json_pack("{s:o*, s:o}", "flip_details", details, "conditions",
                                               conditions_of(e)));
    if (qd_json_flag(w->options, "evaluation.own_text"))
        qd_evaluate_own_text(e);
    qd_evaluation_spell(e);
    bool finite = add_layer_errors(e, options);
    drop_evaluation(w->diagnostics);
    qd_model_free(e->models[QD_QUANTIZED]); /* the reference takes its place */
    e->models[QD_QUANTIZED] = NULL;
    return (!qd_json_flag(w->options, "evaluation.reference") ||
            add_reference(e, options, budget)) &&
           qd_worker_publish(w, json_incref(e->parts)) &&
           (finite ||
            qd_fail(w->err, QD_INVALID,
                    "The output is not finite on the evaluation text; the layers' "
                    "diagnostics show from where. Check that the checkpoint itself runs."));
}

bool qd_evaluation_run(qd_evaluation *e, const qd_weights *teacher, const char *artifact_folder) {
    qd_worker *w = e->w;
    json_auto_t *manifest = qd_artifact_manifest(artifact_folder, w->err);
    json_auto_t *options =
        manifest ? qd_options_read(json_object_get(manifest, "request"), w->err) : NULL;
    qd_weights *quantized = options ? qd_worker_open_artifact(w, artifact_folder) : NULL;
    if (!quantized)
        return false;
    /* Packed weights take about a third of what the teacher's do. */
    int64_t quarter = w->device->budget.weights / 4;
    e->models[QD_TEACHER] = qd_model_new(w->device, teacher, 3 * quarter);
    e->models[QD_QUANTIZED] = qd_model_new(w->device, quantized, quarter);
    e->parts = json_object();
    bool ok = evaluate(e, options, quarter) && qd_gates_judge(w);
    for (int side = 0; side < QD_SIDES; side++) {
        qd_model_free(e->models[side]);
        qd_trace_free(&e->traces[side]);
    }
    json_decref(e->parts);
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
