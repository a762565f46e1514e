/* Reads a job's inputs as its worker will, but only to size them for the estimate. */
#include <sys/stat.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/artifact.h"
#include "core/job/options.h"
#include "core/job/settings.h"
#include "core/job/worker.h"

static double file_bytes(const char *folder, const char *relative) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, relative);
    struct stat status;
    return stat(path, &status) == 0 ? (double)status.st_size : 0;
}

static double tokenizer_bytes(const char *folder) {
    double whole = file_bytes(folder, "tokenizer.json");
    return whole ? whole : file_bytes(folder, "vocab.json") + file_bytes(folder, "merges.txt");
}

typedef struct {
    const char *folder;
    double bytes;
} copies;

static bool count_copy(void *context, const char *relative, qd_error *err) {
    (void)err;
    copies *found = context;
    found->bytes += qd_artifact_copies(relative) ? file_bytes(found->folder, relative) : 0;
    return true;
}

static bool survey_source(qd_survey *survey, qd_worker *w, const qd_checkpoint *source,
                          const char *folder) {
    survey->recipe = qd_recipe_of(w->options, source->type);
    survey->gguf = qd_json_is(w->options, "format", "gguf");
    survey->tensor_count = (double)source->tensors.count;
    for (size_t i = 0; i < source->tensors.count; i++)
        survey->tensor_bytes += (double)source->tensors.items[i].size;
    copies found = {folder};
    bool ok = qd_folder_walk(folder, count_copy, &found, w->err);
    survey->copied_bytes = found.bytes;
    return ok;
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

static qd_extent extent_of(qd_sequences *sequences) {
    qd_extent extent = {sequences->count,
                        (double)qd_sequences_rows(sequences) / QD_MAX(sequences->count, 1)};
    for (int32_t i = 0; i < sequences->count; i++)
        extent.longest = fmax(extent.longest, qd_sequence_length(sequences, i));
    qd_sequences_free(sequences);
    return extent;
}

static bool survey_samples(qd_extent *extent, qd_worker *w, const qd_arch *arch, const char *role,
                           const char *section) {
    qd_sequences samples = {0};
    bool ok = qd_worker_samples(w, &samples, arch, role, section);
    *extent = extent_of(&samples);
    return ok;
}

static bool survey_calibration(qd_survey *survey, qd_worker *w) {
    enum { AMPLE_BYTES = 16 }; /* of text per token, with which there is no need to count */
    if (!qd_json_flag(w->options, "calibration"))
        return true;
    double count = qd_setting(w->options, "calibration.", "samples");
    if (qd_json_is(w->options, "states", "decoding")) {
        double window = qd_setting(w->options, "probe.", "window");
        survey->samples =
            (qd_extent){count, survey->prompts.length + window, survey->prompts.longest + window};
        return true;
    }
    double length = qd_setting(w->options, "calibration.", "length");
    survey->samples = (qd_extent){count, length, length};
    return file_bytes(w->folder, "inputs/corpus") > AMPLE_BYTES * count * length ||
           survey_samples(&survey->samples, w, &survey->arch, "corpus", "calibration.");
}

static bool survey_prompts(qd_survey *survey, qd_worker *w) {
    bool probes = qd_json_is(w->options, "type", "probe") ||
                  qd_json_is(w->options, "states", "decoding") ||
                  (qd_json_is(w->options, "weighting", "prior") && !qd_worker_input(w, "prior"));
    qd_sequences prompts = {0};
    bool ok = true;
    if (qd_json_is(w->options, "type", "generate"))
        ok = qd_generate_prompts(w, &prompts, &survey->arch);
    else if (probes)
        ok = qd_worker_prompts(w, &prompts, NULL, &survey->arch, "corpus", "probe.");
    survey->prompts = extent_of(&prompts);
    return ok;
}

static bool survey_evaluation(qd_survey *survey, qd_worker *w) {
    static const char role[] = "evaluation_corpus", section[] = "evaluation.";
    if (!qd_worker_input(w, role) || qd_worker_lacks_rows(w, &survey->arch, role))
        return true;
    qd_sequences prompts = {0};
    qd_prompts rows = {0};
    bool ok = qd_worker_prompts(w, &prompts, &rows, &survey->arch, role, section);
    survey->evaluation_prompts = extent_of(&prompts);
    for (int32_t i = 0; i < rows.count; i++)
        survey->has_answers |= rows.items[i].answer != NULL;
    qd_prompts_free(&rows);
    return ok && survey_samples(&survey->evaluation_samples, w, &survey->arch, role, section);
}

bool qd_worker_survey(qd_worker *w, qd_survey *survey) {
    const char *role = qd_worker_input(w, "model") ? "model" : "checkpoint";
    bool is_artifact = qd_json_is(qd_worker_input(w, role), "kind", "artifact");
    QD_AUTOFREE char *folder = qd_format("%s/inputs/%s", w->folder, role);
    qd_weights *weights = qd_worker_open_model(w, role);
    if (!weights)
        return false;
    const qd_checkpoint *source = is_artifact ? NULL : (const qd_checkpoint *)weights;
    *survey = (qd_survey){w->options, weights->arch, .tokenizer_bytes = tokenizer_bytes(folder),
                          .value_size = qd_type_size(source ? source->type : QD_BF16)};
    bool ok = true;
    if (!source || qd_worker_input(w, "artifact"))
        ok = survey_artifact(survey, w, source ? "artifact" : role);
    else if (qd_json_is(w->options, "type", "quantize"))
        ok = survey_source(survey, w, source, folder);
    qd_weights_close(weights);
    return ok && survey_prompts(survey, w) && survey_calibration(survey, w) &&
           survey_evaluation(survey, w);
}
