/* Reads a job's inputs as its worker will, to size them for the estimate, and to find at submission
 * whatever is wrong with them. */
#include <sys/stat.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/artifact.h"
#include "core/export/gguf.h"
#include "core/export/model_files.h"
#include "core/export/side_files.h"
#include "core/job/evaluation.h"
#include "core/job/options.h"
#include "core/job/settings.h"
#include "core/model/adapter.h"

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

static bool warn_of_left_out(qd_worker *w, const char *folder) {
    qd_model_files files;
    if (!qd_model_files_of_folder(&files, folder, w->err))
        return false;
    QD_AUTOFREE char *left_out = qd_left_out_sentence(files.left_out);
    if (left_out)
        qd_worker_warn(w, "%s", left_out);
    qd_model_files_free(&files);
    return true;
}

bool qd_review_source(qd_worker *w, const qd_checkpoint *source) {
    if (json_array_size(source->carried) && qd_json_is(w->options, "transform", "hadamard"))
        qd_worker_warn(w, "quarot rotates the hidden state, which the carried tensors were trained "
                          "on, so they no longer fit this model. Choose gptq to use them.");
    json_auto_t *warnings = json_array();
    bool ok = warn_of_left_out(w, w->source_folder) &&
              (!w->adapter_folder || warn_of_left_out(w, w->adapter_folder)) &&
              (!qd_json_is(w->options, "format", "gguf") ||
               qd_gguf_check(w->tokenizer_folder, &source->weights, warnings, w->err));
    qd_worker_warn_all(w, warnings);
    return ok;
}

void qd_review_tokens(qd_worker *w, const qd_recipe *recipe, const qd_arch *arch, int64_t tokens) {
    qd_shape widest = {0};
    for (qd_shape shape = {0}; qd_arch_next_shape(arch, &shape);)
        if (shape.cols > widest.cols && qd_scheme_grid(&recipe->scheme, arch, shape).bits)
            widest = shape;
    if (recipe->rounding.gptq && tokens < widest.cols)
        qd_worker_warn(w,
                       "There are fewer calibration tokens (%ld) than columns in %s (%ld), so GPTQ "
                       "has little to go on. Give it more text.",
                       tokens, qd_first_module(arch, widest).text, widest.cols);
}

/* core/model/merge.c works on fp32 copies of a piece of a tensor, and of its factors. */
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

static bool survey_source(qd_survey *survey, qd_worker *w, const qd_checkpoint *source) {
    survey->recipe = qd_recipe_of(w->options, source->type);
    survey->gguf = qd_json_is(w->options, "format", "gguf");
    survey->tensor_count = (double)source->tensors.count;
    for (size_t i = 0; i < source->tensors.count; i++)
        survey->tensor_bytes += (double)source->tensors.items[i].size;
    json_auto_t *copies = qd_side_files(qd_worker_origin(w), w->err);
    const char *name;
    const json_t *path;
    survey->copied_bytes = (double)source->carried_bytes;
    json_object_foreach (copies, name, path)
        survey->copied_bytes += path_bytes(json_string_value(path));
    return copies && qd_review_source(w, source);
}

static bool survey_artifact(qd_survey *survey, qd_worker *w, const char *role) {
    QD_AUTOFREE char *folder = qd_format("%s/inputs/%s", w->folder, role);
    json_auto_t *manifest = qd_artifact_manifest(folder, w->err);
    json_auto_t *options =
        manifest ? qd_options_read(json_object_get(manifest, "request"), w->err) : NULL;
    if (options)
        survey->recipe = qd_recipe_of(options, QD_BF16);
    return options != NULL;
}

static qd_extent extent_of(const qd_sequences *sequences) {
    qd_extent extent = {sequences->count,
                        (double)qd_sequences_rows(sequences) / QD_MAX(sequences->count, 1)};
    for (int32_t i = 0; i < sequences->count; i++)
        extent.longest = fmax(extent.longest, qd_sequence_length(sequences, i));
    return extent;
}

/* The decoding states are of each prompt in turn. */
static int64_t survey_states(qd_survey *survey, qd_worker *w, const qd_sequences *prompts) {
    int32_t count = qd_setting(w->options, "calibration.", "samples");
    int32_t window = qd_setting(w->options, "probe.", "window");
    survey->samples =
        (qd_extent){count, survey->prompts.length + window, survey->prompts.longest + window};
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

static bool survey_calibration(qd_survey *survey, qd_worker *w, seen_text *seen) {
    if (!qd_json_flag(w->options, "calibration"))
        return true;
    bool decoded = qd_json_is(w->options, "states", "decoding");
    if (!decoded && !qd_worker_samples(w, &seen->samples, &survey->arch, "corpus", "calibration."))
        return false;
    survey->samples = extent_of(&seen->samples);
    qd_review_tokens(w, &survey->recipe, &survey->arch,
                     decoded ? survey_states(survey, w, &seen->prompts)
                             : qd_sequences_rows(&seen->samples));
    return true;
}

static bool survey_prompts(qd_survey *survey, qd_worker *w, qd_sequences *prompts) {
    bool probes = qd_json_is(w->options, "type", "probe") ||
                  qd_json_is(w->options, "states", "decoding") ||
                  (qd_json_is(w->options, "weighting", "prior") && !qd_worker_input(w, "prior"));
    bool ok = true;
    if (qd_json_is(w->options, "type", "generate"))
        ok = qd_generate_prompts(w, prompts, &survey->arch);
    else if (probes)
        ok = qd_worker_prompts(w, prompts, NULL, &survey->arch, "corpus", "probe.");
    survey->prompts = extent_of(prompts);
    return ok;
}

static bool survey_evaluation(qd_survey *survey, qd_worker *w, const seen_text *seen) {
    qd_evaluation e = {.w = w, .arch = &survey->arch};
    bool ok = qd_evaluation_read(&e) &&
              qd_evaluation_check_unseen(&e, seen->samples.count ? &seen->samples : &seen->prompts);
    survey->evaluation_prompts = extent_of(&e.prompts);
    survey->evaluation_samples = extent_of(&e.samples);
    survey->has_answers = qd_evaluation_answers(&e) > 0;
    qd_evaluation_free(&e);
    return ok;
}

static bool survey_text(qd_survey *survey, qd_worker *w) {
    seen_text seen = {0};
    bool ok = survey_prompts(survey, w, &seen.prompts) && survey_calibration(survey, w, &seen) &&
              survey_evaluation(survey, w, &seen);
    qd_sequences_free(&seen.prompts);
    qd_sequences_free(&seen.samples);
    return ok;
}

static bool survey_corpora(qd_survey *survey, qd_worker *w) {
    size_t warned = json_array_size(w->warnings);
    w->previews = true;
    bool ok = survey_text(survey, w);
    if (!w->preview_ran_short)
        return ok;
    while (json_array_remove(w->warnings, warned) == 0)
        continue;
    json_object_clear(w->result);
    qd_corpus_free(w->corpus);
    qd_corpus_free(w->evaluation_corpus);
    w->corpus = w->evaluation_corpus = NULL;
    w->previews = false;
    return survey_text(survey, w);
}

/* Inputs passed a check when they were stored, so one that cannot be read may be damaged. */
static bool blame_damage(const qd_worker *w, json_int_t largest) {
    qd_error damage;
    if (!qd_inputs_verify(w->folder, json_object_get(w->plan, "inputs"), largest, &damage))
        *w->err = damage;
    return false;
}

bool qd_worker_survey(qd_worker *w, qd_survey *survey) {
    enum { QUICKLY_HASHED = 128 << 20 };
    const char *role = qd_worker_input(w, "model") ? "model" : "checkpoint";
    qd_weights *weights = qd_worker_open_model(w, role);
    if (!weights)
        return blame_damage(w, INT64_MAX);
    const qd_checkpoint *source = w->source_folder ? (const qd_checkpoint *)weights : NULL;
    *survey = (qd_survey){w->options, weights->arch,
                          .tokenizer_bytes = tokenizer_bytes(w->tokenizer_folder),
                          .merging_bytes = merging_bytes(source),
                          .value_size = qd_type_size(source ? source->type : QD_BF16)};
    bool ok = true;
    if (!source || qd_worker_input(w, "artifact"))
        ok = survey_artifact(survey, w, source ? "artifact" : role);
    else if (qd_json_is(w->options, "type", "quantize"))
        ok = survey_source(survey, w, source);
    qd_weights_close(weights);
    return (ok && survey_corpora(survey, w)) || blame_damage(w, QUICKLY_HASHED);
}
