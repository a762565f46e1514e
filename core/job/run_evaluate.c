/* The `evaluate` job, which is also the last stage of `quantize`. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/answer.h"
#include "core/eval/layers.h"
#include "core/eval/lockstep.h"
#include "core/job/settings.h"
#include "core/job/worker.h"

double qd_evaluation_cost(const qd_worker *w) {
    return 3 * qd_decoding_cost(w, "evaluation.");
}

static double accuracy_of(const qd_worker *w, const qd_arch *arch, const qd_prompts *rows,
                          const qd_sequences *outputs) {
    double right = 0, marked = 0;
    for (int32_t i = 0; i < rows->count; i++) {
        if (!rows->items[i].answer)
            continue;
        const int32_t *ids = outputs->tokens + outputs->starts[i];
        size_t count = 0, size;
        while (count < (size_t)qd_sequence_length(outputs, i) && ids[count] != arch->end_token)
            count++;
        QD_AUTOFREE char *text = qd_tokenizer_decode(w->tokenizer, ids, count, &size);
        right += qd_answer_matches(text, rows->items[i].answer);
        marked++;
    }
    return right / marked;
}

static void add_layer_errors(qd_worker *w, qd_model *const models[QD_SIDES],
                             const qd_sequences *sequences) {
    json_auto_t *errors = qd_layer_errors(models[QD_TEACHER], models[QD_QUANTIZED], sequences);
    json_t *layers = qd_worker_layers(w, models[QD_TEACHER]->arch);
    for (size_t i = 0; i < json_array_size(layers); i++)
        json_object_update(json_array_get(layers, i), json_array_get(errors, i));
}

static json_t *evaluate_diffusion(qd_worker *w, qd_model *const models[QD_SIDES],
                                  qd_progress progress) {
    const qd_arch *arch = models[QD_TEACHER]->arch;
    qd_sequences prompts = {0};
    qd_prompts rows = {0};
    json_t *parts = NULL;
    if (qd_worker_prompts(w, &prompts, &rows, arch, "evaluation_corpus", "evaluation.")) {
        qd_decoded decoded;
        parts = qd_lockstep(&decoded, models, &prompts, qd_decoding_of(w->options, "evaluation."),
                            progress);
        double teacher = accuracy_of(w, arch, &rows, &decoded.outputs[QD_TEACHER]);
        double quantized = accuracy_of(w, arch, &rows, &decoded.outputs[QD_QUANTIZED]);
        if (!isnan(teacher))
            json_object_set_new(
                parts, "accuracy",
                json_pack("{s:f, s:f}", "teacher", teacher, "quantized", quantized));
        add_layer_errors(w, models, &decoded.halfway);
        qd_decoded_free(&decoded);
    }
    qd_prompts_free(&rows);
    qd_sequences_free(&prompts);
    return parts;
}

bool qd_stage_evaluate(qd_worker *w, const qd_weights *teacher, const qd_weights *quantized) {
    qd_progress progress = qd_worker_stage(w, "evaluate", qd_evaluation_cost(w));
    /* Packed weights take about a third of what the teacher's do. */
    int64_t quarter = w->device->ops->spare_bytes() / 4;
    qd_model *models[QD_SIDES] = {qd_model_new(w->device, teacher, 3 * quarter),
                                  qd_model_new(w->device, quantized, quarter)};
    json_t *parts = evaluate_diffusion(w, models, progress);
    for (int side = 0; side < QD_SIDES; side++)
        qd_model_free(models[side]);
    if (!parts || !qd_worker_publish(w, parts))
        return false;
    json_t *layers = qd_worker_layers(w, &teacher->arch);
    return json_is_number(
               json_object_get(json_array_get(layers, json_array_size(layers) - 1), "error")) ||
           qd_fail(w->err, QD_INVALID,
                   "The output is not finite on the evaluation text; the layers' diagnostics show "
                   "from where. Check that the checkpoint itself runs.");
}

bool qd_run_evaluate(qd_worker *w) {
    qd_weights *teacher = qd_worker_open_model(w, "checkpoint");
    qd_weights *quantized = teacher ? qd_worker_open_model(w, "artifact") : NULL;
    bool ok = quantized && qd_stage_evaluate(w, teacher, quantized);
    qd_weights_close(quantized);
    qd_weights_close(teacher);
    return ok;
}
