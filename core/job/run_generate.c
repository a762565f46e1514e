/* The `generate` job. */
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/job/settings.h"
#include "core/job/worker.h"
#include "core/model/complete.h"

static json_t *outputs_of(const qd_worker *w, const qd_sequences *outputs) {
    json_t *list = json_array();
    for (int32_t i = 0; i < outputs->count; i++) {
        const int32_t *tokens = outputs->tokens + outputs->starts[i];
        size_t count = (size_t)qd_sequence_length(outputs, i), size;
        json_t *ids = json_array();
        for (size_t j = 0; j < count; j++)
            json_array_append_new(ids, json_integer(tokens[j]));
        QD_AUTOFREE char *text = qd_tokenizer_decode(w->tokenizer, tokens, count, &size);
        json_array_append_new(list, json_pack("{s:o, s:s%}", "ids", ids, "text", text, size));
    }
    return list;
}

void qd_generate(qd_sequences *outputs, qd_model *model, const qd_sequences *prompts,
                 qd_decoding settings, qd_progress progress) {
    if (model->arch->causal)
        qd_complete(outputs, model, prompts, settings, progress);
    else
        qd_denoise(outputs, model, prompts, settings, NULL, NULL, progress);
}

bool qd_run_generate(qd_worker *w) {
    qd_weights *weights = qd_worker_open_model(w, "model");
    qd_sequences prompts = {0}, outputs = {0};
    bool ok = weights && qd_worker_given_prompts(w, &prompts, &weights->arch);
    if (ok) {
        qd_model *model = qd_model_new(w->device, weights, w->device->ops->spare_bytes());
        qd_generate(&outputs, model, &prompts, qd_decoding_of(w->options, ""),
                    qd_worker_begin(w, QD_PART_GENERATE));
        json_object_set_new(w->result, "outputs", outputs_of(w, &outputs));
        qd_model_free(model);
    }
    qd_sequences_free(&outputs);
    qd_sequences_free(&prompts);
    qd_weights_close(weights);
    return ok;
}
