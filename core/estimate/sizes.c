#include "core/estimate/sizes.h"

#include <string.h>
#include <sys/stat.h>

#include "core/base/memory.h"
#include "core/checkpoint/merge.h"
#include "core/export/side_files.h"
#include "core/plan/grid_budget.h"
#include "core/plan/options.h"
#include "core/plan/settings.h"
#include "core/worker/evaluation.h"
#include "core/worker/events.h"
#include "core/worker/mixing.h"
#include "core/worker/models.h"
#include "core/worker/review.h"
#include "core/worker/run_generate.h"
#include "kernels/math/random.h"

static double path_bytes(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? (double)status.st_size : 0;
}

static double file_bytes(const char *folder, const char *relative) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, relative);
    return path_bytes(path);
}

/* As tokenizer.json, which takes about four times the bytes of tokenizer.model or tiktoken.model.
 */
static double tokenizer_bytes(const char *folder) {
    double whole = file_bytes(folder, "tokenizer.json");
    return whole ? whole
                 : file_bytes(folder, "vocab.json") + file_bytes(folder, "merges.txt") +
                       file_bytes(folder, "tekken.json") +
                       4 * (file_bytes(folder, "tokenizer.model") +
                            file_bytes(folder, "tiktoken.model"));
}

static void note_storage(qd_input_sizes *sizes, const qd_checkpoint *source) {
    const qd_tensors *tensors = &source->tensors;
    for (const qd_tensor *t = tensors->items; t < tensors->items + tensors->count; t++) {
        int32_t layer = qd_tensor_layer(&source->weights.arch, t->name);
        uint64_t key = t->size;
        for (int i = 0; t->merge && i < t->merge->count; i++)
            key = qd_key(key, (uint64_t)t->merge->updates[i].rank);
        if (layer >= 0 && layer < QD_MAX_LAYERS)
            sizes->layer_storage[layer] += (uint32_t)qd_key(key, 0);
    }
}

/* Steals the assignment, which is NULL where it could not be made. */
static bool use_recipe(qd_input_sizes *sizes, const qd_job_options *options,
                       qd_assignment *assignment) {
    if (!assignment)
        return false;
    free((void *)sizes->recipe.assignment);
    sizes->recipe = qd_recipe_of(options, assignment);
    sizes->format = qd_artifact_format_of(options);
    return true;
}

static bool size_source(qd_input_sizes *sizes, qd_worker *w, const qd_checkpoint *source) {
    const qd_job_options *o = &w->options;
    if (!use_recipe(sizes, o, qd_priced_assignment(o, source, qd_worker_origin(w), NULL, w->err)))
        return false;
    if (o->target_bytes && !qd_quantizes_any(&source->weights.arch, sizes->recipe.assignment))
        qd_worker_warn(w, "The model fits target_bytes as it is, so nothing is quantized.");
    sizes->tensor_count = (double)source->tensors.count;
    for (size_t i = 0; i < source->tensors.count; i++)
        sizes->tensor_bytes += (double)source->tensors.items[i].size;
    json_auto_t *copies = qd_side_files(qd_worker_origin(w), w->err);
    const char *name;
    const json_t *path;
    sizes->copied_bytes = (double)source->carried_bytes;
    json_object_foreach (copies, name, path)
        sizes->copied_bytes += path_bytes(json_string_value(path));
    return copies && qd_review_source(w, source);
}

static bool size_artifact(qd_input_sizes *sizes, qd_worker *w, const char *role) {
    QD_AUTOFREE char *folder = qd_worker_input_path(w, role);
    QD_JOB_OPTIONS options = {0};
    if (!qd_artifact_options(&options, folder, w->err) ||
        !use_recipe(
            sizes, &options,
            qd_artifact_assignment(&options, folder, &sizes->weights->arch, QD_BF16, w->err)))
        return false;
    if (strcmp(role, "artifact") != 0)
        return true;
    sizes->artifact = qd_worker_open_artifact(w, folder);
    return sizes->artifact;
}

static bool size_calibration(qd_input_sizes *sizes, qd_worker *w) {
    if (!w->options.calibration.enabled)
        return true;
    if (w->options.states == QD_TEXT_STATES &&
        !qd_worker_mix_samples(w, &sizes->samples, &sizes->gaps, &sizes->weights->arch))
        return false;
    qd_review_tokens(w, &sizes->recipe, &sizes->weights->arch,
                     qd_json_integer(json_object_get(w->result, "calibration"), "tokens"));
    return true;
}

static bool size_prompts(qd_input_sizes *sizes, qd_worker *w, qd_sequences *prompts) {
    bool probes = w->options.type == QD_PROBE || w->options.states == QD_DECODING_STATES ||
                  (w->options.weighting == QD_PRIOR_WEIGHTING && !qd_worker_input(w, "prior"));
    bool ok = true;
    if (w->options.type == QD_GENERATE)
        ok = qd_generate_prompts(w, prompts, &sizes->weights->arch);
    else if (probes)
        ok = qd_worker_mix_prompts(w, prompts, &sizes->weights->arch);
    return ok;
}

static bool size_text(qd_input_sizes *sizes, qd_worker *w) {
    sizes->evaluation = (qd_evaluation){.w = w, .arch = &sizes->weights->arch};
    return size_prompts(sizes, w, &sizes->prompts) && size_calibration(sizes, w) &&
           qd_evaluation_read(&sizes->evaluation) &&
           qd_evaluation_check_unseen(&sizes->evaluation,
                                      sizes->samples.count ? &sizes->samples : &sizes->prompts);
}

static void free_text(qd_input_sizes *sizes) {
    qd_sequences_free(&sizes->prompts);
    qd_sequences_free(&sizes->samples);
    free(sizes->gaps.items);
    sizes->gaps = (qd_gaps){0};
    qd_evaluation_free(&sizes->evaluation);
}

static bool size_corpora(qd_input_sizes *sizes, qd_worker *w) {
    size_t warned = json_array_size(w->warnings);
    w->previews = true;
    bool ok = size_text(sizes, w);
    if (!w->preview_ran_short)
        return ok;
    while (json_array_remove(w->warnings, warned) == 0)
        continue;
    json_object_clear(w->result);
    qd_corpus_free(w->corpus);
    qd_corpus_free(w->evaluation_corpus);
    w->corpus = w->evaluation_corpus = NULL;
    w->previews = false;
    free_text(sizes);
    return size_text(sizes, w);
}

/* Inputs passed a check when they were stored, so one that cannot be read may be damaged. */
static bool blame_damage(const qd_worker *w, json_int_t largest) {
    qd_error damage;
    if (!qd_inputs_verify(w->folder, json_object_get(w->plan, "inputs"), largest, &damage))
        *w->err = damage;
    return false;
}

bool qd_size_inputs(qd_worker *w, qd_input_sizes *sizes) {
    enum { QUICKLY_HASHED = 128 << 20 };
    *sizes = (qd_input_sizes){0};
    const char *role = qd_worker_input(w, "model") ? "model" : "checkpoint";
    qd_weights *weights = qd_worker_open_model(w, role);
    if (!weights)
        return blame_damage(w, INT64_MAX);
    const qd_checkpoint *source = w->source_folder ? (const qd_checkpoint *)weights : NULL;
    *sizes = (qd_input_sizes){.options = &w->options,
                              .worker = w,
                              .tokenizer_bytes = tokenizer_bytes(w->tokenizer_folder),
                              .type = source ? source->type : QD_BF16};
    sizes->weights = weights;
    sizes->recipe.assignment = qd_assignment_new(&sizes->weights->arch);
    if (source)
        note_storage(sizes, source);
    bool ok = true;
    if (!source || qd_worker_input(w, "artifact"))
        ok = size_artifact(sizes, w, source ? "artifact" : role);
    else if (w->options.type == QD_QUANTIZE)
        ok = size_source(sizes, w, source);
    return (ok && size_corpora(sizes, w)) || blame_damage(w, QUICKLY_HASHED);
}

void qd_input_sizes_free(qd_input_sizes *sizes) {
    free((void *)sizes->recipe.assignment);
    free_text(sizes);
    qd_weights_close(sizes->artifact);
    qd_weights_close(sizes->weights);
}

bool qd_job_check(const char *folder, qd_error *err) {
    qd_worker w = {.folder = folder, .result = json_object(), .err = err};
    qd_input_sizes sizes = {0};
    bool ok = qd_worker_read_plan(&w) && qd_size_inputs(&w, &sizes);
    qd_input_sizes_free(&sizes);
    qd_worker_close(&w);
    return ok;
}
