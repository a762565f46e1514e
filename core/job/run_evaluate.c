/* The `evaluate` job, which is also the last stage of `quantize`. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/answer.h"
#include "core/eval/experts.h"
#include "core/eval/layers.h"
#include "core/eval/lockstep.h"
#include "core/eval/perplexity.h"
#include "core/export/artifact.h"
#include "core/job/settings.h"
#include "core/job/worker.h"
#include "core/quant/rotate.h"

static const char role[] = "evaluation_corpus", section[] = "evaluation.";

typedef struct {
    qd_worker *w;
    const qd_arch *arch;
    qd_model *models[QD_SIDES];
    qd_sequences prompts;
    qd_prompts rows;
    qd_decoded decoded;
    json_t *parts;
} evaluation;

double qd_evaluation_cost(const qd_worker *w, const qd_arch *arch) {
    return 3 * (arch->causal ? (double)qd_setting(w->options, section, "samples") *
                                   qd_setting(w->options, section, "length")
                             : qd_decoding_cost(w, section));
}

/* NaN if no row has an answer. */
static double accuracy_of(const evaluation *e, const qd_sequences *outputs) {
    double right = 0, marked = 0;
    for (int32_t i = 0; i < outputs->count; i++) {
        if (!e->rows.items[i].answer)
            continue;
        const int32_t *ids = outputs->tokens + outputs->starts[i];
        size_t count = 0, size;
        while (count < (size_t)qd_sequence_length(outputs, i) &&
               !qd_arch_ends_with(e->arch, ids[count]))
            count++;
        QD_AUTOFREE char *text = qd_tokenizer_decode(e->w->tokenizer, ids, count, &size);
        right += qd_answer_matches(text, e->rows.items[i].answer);
        marked++;
    }
    return right / marked;
}

static void add_accuracy(const evaluation *e) {
    double teacher = accuracy_of(e, &e->decoded.outputs[QD_TEACHER]);
    if (!isnan(teacher))
        json_object_set_new(e->parts, "accuracy",
                            json_pack("{s:f, s:f}", "teacher", teacher, "quantized",
                                      accuracy_of(e, &e->decoded.outputs[QD_QUANTIZED])));
}

static bool evaluate_causal(evaluation *e, qd_progress progress) {
    qd_sequences *samples = &e->decoded.typical;
    if (!qd_worker_samples(e->w, samples, e->arch, role, section))
        return false;
    e->parts =
        json_pack("{s:o}", "perplexity",
                  qd_perplexity(e->models[QD_TEACHER], e->models[QD_QUANTIZED], samples, progress));
    bool answered = false;
    for (int32_t i = 0; i < e->rows.count; i++)
        answered = answered || e->rows.items[i].answer;
    for (int side = 0; answered && side < QD_SIDES; side++)
        qd_generate(&e->decoded.outputs[side], e->models[side], &e->prompts,
                    qd_decoding_of(e->w->options, section), qd_worker_stage(e->w, "evaluate", 1));
    return true;
}

/* A rotated artifact's states can only be compared with those of a teacher that is turned alike. */
static bool add_layer_errors(const evaluation *e, const json_t *request) {
    qd_model *teacher = e->models[QD_TEACHER];
    qd_weights *rotated = NULL;
    if (qd_json_is(request, "transform", "hadamard")) {
        rotated = qd_rotated_weights(teacher->weights, e->w->device,
                                     (uint64_t)qd_json_integer(request, "seed"));
        teacher = qd_model_new(e->w->device, rotated, 0);
    }
    json_auto_t *errors = qd_layer_errors(teacher, e->models[QD_QUANTIZED], &e->decoded.typical);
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

static bool evaluate(evaluation *e, const json_t *request) {
    qd_worker *w = e->w;
    qd_progress progress = qd_worker_stage(w, "evaluate", qd_evaluation_cost(w, e->arch));
    if (!qd_worker_prompts(w, &e->prompts, &e->rows, e->arch, role, section))
        return false;
    if (!e->arch->causal)
        e->parts = qd_lockstep(&e->decoded, e->models, &e->prompts,
                               qd_decoding_of(w->options, section), progress);
    else if (!evaluate_causal(e, progress))
        return false;
    add_accuracy(e);
    bool finite = add_layer_errors(e, request);
    return qd_worker_publish(w, e->parts) &&
           (finite ||
            qd_fail(w->err, QD_INVALID,
                    "The output is not finite on the evaluation text; the layers' "
                    "diagnostics show from where. Check that the checkpoint itself runs."));
}

bool qd_stage_evaluate(qd_worker *w, const qd_weights *teacher, const char *artifact_folder) {
    json_auto_t *manifest = qd_artifact_manifest(artifact_folder, w->err);
    qd_weights *quantized = manifest ? qd_worker_open_folder(w, artifact_folder, true) : NULL;
    if (!quantized)
        return false;
    /* Packed weights take about a third of what the teacher's do. */
    int64_t quarter = w->device->ops->spare_bytes() / 4;
    evaluation e = {w,
                    &teacher->arch,
                    {qd_model_new(w->device, teacher, 3 * quarter),
                     qd_model_new(w->device, quantized, quarter)}};
    bool ok = evaluate(&e, json_object_get(manifest, "request"));
    for (int side = 0; side < QD_SIDES; side++)
        qd_model_free(e.models[side]);
    qd_decoded_free(&e.decoded);
    qd_prompts_free(&e.rows);
    qd_sequences_free(&e.prompts);
    qd_weights_close(quantized);
    return ok;
}

bool qd_run_evaluate(qd_worker *w) {
    qd_weights *teacher = qd_worker_open_model(w, "checkpoint");
    QD_AUTOFREE char *folder = qd_worker_path(w, "inputs/artifact");
    bool ok = teacher && qd_stage_evaluate(w, teacher, folder);
    qd_weights_close(teacher);
    return ok;
}
