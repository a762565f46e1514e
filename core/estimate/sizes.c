#include "core/estimate/sizes.h"

#include <string.h>
#include <sys/stat.h>

#include "core/base/memory.h"
#include "core/checkpoint/adapter.h"
#include "core/export/side_files.h"
#include "core/plan/options.h"
#include "core/plan/settings.h"
#include "core/worker/corpora.h"
#include "core/worker/evaluation.h"
#include "core/worker/models.h"
#include "core/worker/review.h"
#include "core/worker/run_generate.h"

static double path_bytes(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? (double)status.st_size : 0;
}

static double file_bytes(const char *folder, const char *relative) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, relative);
    return path_bytes(path);
}

static double tokenizer_bytes(const char *folder) {
    double whole = file_bytes(folder, "tokenizer.json");
    return whole ? whole : file_bytes(folder, "vocab.json") + file_bytes(folder, "merges.txt");
}

/* core/checkpoint/merge.c works on fp32 copies of a piece of a tensor, and of its factors. */
static double merging_bytes(const qd_checkpoint *source) {
    enum { PIECE = 1 << 20, PIECE_COPIES = 12, FACTOR_COPIES = 6 };
    if (!source || !source->adapter)
        return 0;
    double piece = 0, factor = 0;
    const qd_tensors *tensors = &source->tensors, *factors = &source->adapter->tensors;
    for (const qd_tensor *t = tensors->items; t < tensors->items + tensors->count; t++)
        piece = fmax(piece, t->bytes ? 0 : fmin((double)t->size / 2, PIECE));
    for (const qd_tensor *t = factors->items; t < factors->items + factors->count; t++)
        factor = fmax(factor, strstr(t->name, "lora_") ? (double)t->size / 2 : 0);
    return 4 * (PIECE_COPIES * piece + FACTOR_COPIES * factor);
}

static void use_recipe(qd_input_sizes *sizes, const qd_job_options *options, qd_type type) {
    free((void *)sizes->recipe.assignment);
    sizes->recipe = qd_recipe_of(options, qd_assignment_of(options, &sizes->arch, type));
}

static bool size_source(qd_input_sizes *sizes, qd_worker *w, const qd_checkpoint *source) {
    use_recipe(sizes, &w->options, source->type);
    sizes->gguf = !qd_artifact_format_of(&w->options)->keeps_shards;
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
    if (!qd_artifact_options(&options, folder, w->err))
        return false;
    use_recipe(sizes, &options, QD_BF16);
    return true;
}

static qd_extent extent_of(const qd_sequences *sequences) {
    qd_extent extent = {.count = sequences->count,
                        .length =
                            (double)qd_sequences_rows(sequences) / QD_MAX(sequences->count, 1)};
    for (int32_t i = 0; i < sequences->count; i++)
        extent.longest = fmax(extent.longest, qd_sequence_length(sequences, i));
    return extent;
}

/* The decoding states are of each prompt in turn. */
static int64_t size_states(qd_input_sizes *sizes, qd_worker *w, const qd_sequences *prompts) {
    int32_t count = w->options.calibration.text.samples;
    int32_t window = w->options.probe.text.window;
    sizes->samples = (qd_extent){.count = count,
                                 .length = sizes->prompts.length + window,
                                 .longest = sizes->prompts.longest + window};
    json_int_t tokens = 0;
    for (int32_t i = 0; i < count; i++)
        tokens += qd_sequence_length(prompts, i % QD_MAX(prompts->count, 1)) + window;
    json_object_set_new(w->result, "calibration",
                        json_pack("{s:i, s:I, s:i}", "samples", count, "tokens", tokens,
                                  "rows_used", prompts->count));
    return tokens;
}

/* The text that a job is calibrated on. */
typedef struct {
    qd_sequences prompts, samples;
} seen_text;

static bool size_calibration(qd_input_sizes *sizes, qd_worker *w, seen_text *seen) {
    if (!w->options.calibration.enabled)
        return true;
    bool decoded = w->options.states == QD_DECODING_STATES;
    if (!decoded &&
        !qd_worker_samples(w, &seen->samples, &sizes->arch, "corpus", &w->options.calibration.text))
        return false;
    sizes->samples = extent_of(&seen->samples);
    qd_review_tokens(w, &sizes->recipe, &sizes->arch,
                     decoded ? size_states(sizes, w, &seen->prompts)
                             : qd_sequences_rows(&seen->samples));
    return true;
}

static bool size_prompts(qd_input_sizes *sizes, qd_worker *w, qd_sequences *prompts) {
    bool probes = w->options.type == QD_PROBE || w->options.states == QD_DECODING_STATES ||
                  (w->options.weighting == QD_PRIOR_WEIGHTING && !qd_worker_input(w, "prior"));
    bool ok = true;
    if (w->options.type == QD_GENERATE)
        ok = qd_generate_prompts(w, prompts, &sizes->arch);
    else if (probes)
        ok = qd_worker_prompts(w, prompts, NULL, &sizes->arch, "corpus", &w->options.probe.text);
    sizes->prompts = extent_of(prompts);
    return ok;
}

static bool size_evaluation(qd_input_sizes *sizes, qd_worker *w, const seen_text *seen) {
    qd_evaluation e = {.w = w, .arch = &sizes->arch};
    bool ok = qd_evaluation_read(&e) &&
              qd_evaluation_check_unseen(&e, seen->samples.count ? &seen->samples : &seen->prompts);
    sizes->evaluation_prompts = extent_of(&e.prompts);
    sizes->evaluation_samples = extent_of(&e.samples);
    sizes->has_answers = qd_evaluation_answers(&e) > 0;
    qd_evaluation_free(&e);
    return ok;
}

static bool size_text(qd_input_sizes *sizes, qd_worker *w) {
    seen_text seen = {0};
    bool ok = size_prompts(sizes, w, &seen.prompts) && size_calibration(sizes, w, &seen) &&
              size_evaluation(sizes, w, &seen);
    qd_sequences_free(&seen.prompts);
    qd_sequences_free(&seen.samples);
    return ok;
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
                              .arch = weights->arch,
                              .tokenizer_bytes = tokenizer_bytes(w->tokenizer_folder),
                              .merging_bytes = merging_bytes(source),
                              .value_size = qd_type_size(source ? source->type : QD_BF16)};
    sizes->weights = weights;
    sizes->recipe.assignment = qd_assignment_new(&sizes->arch);
    bool ok = true;
    if (!source || qd_worker_input(w, "artifact"))
        ok = size_artifact(sizes, w, source ? "artifact" : role);
    else if (w->options.type == QD_QUANTIZE)
        ok = size_source(sizes, w, source);
    return (ok && size_corpora(sizes, w)) || blame_damage(w, QUICKLY_HASHED);
}

void qd_input_sizes_free(qd_input_sizes *sizes) {
    free((void *)sizes->recipe.assignment);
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
