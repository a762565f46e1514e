#include "core/worker/evaluate_text.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/pace.h"
#include "core/worker/conditions.h"
#include "core/worker/progress.h"

void qd_evaluate_own_text(qd_evaluation *e) {
    qd_worker *w = e->w;
    e->traces[QD_QUANTIZED] =
        qd_trace_new(e->arch, &e->prompts, e->traces[QD_TEACHER].settings, false);
    QD_AUTOFREE char *journal = qd_evaluation_journal(e, "own-text");
    qd_trace_run(&e->traces[QD_QUANTIZED], e->models[QD_QUANTIZED], journal,
                 qd_worker_begin(w, QD_PART_OWN_TEXT));
    QD_AUTOFREE char *steps = qd_evaluation_journal(e, "trajectories");
    json_object_update_new(
        e->parts, qd_compare_trajectories(e->traces, e->models, w->options.evaluation.trajectories,
                                          steps, qd_worker_begin(w, QD_PART_TRAJECTORIES)));
    if (qd_decodes_in_blocks(e->arch))
        json_object_set_new(e->parts, "tokens_per_step",
                            qd_tokens_per_step(&e->traces[QD_TEACHER], &e->traces[QD_QUANTIZED]));
}

static json_t *text_of(const qd_evaluation *e, const int32_t *ids, int32_t count) {
    size_t size;
    QD_AUTOFREE char *text = qd_tokenizer_decode(e->w->tokenizer, ids, (size_t)count, &size);
    /* Stored JSON is read back by parsers that refuse NUL. */
    for (char *nul; (nul = memchr(text, 0, size));)
        *nul = ' ';
    return json_stringn(text, size);
}

static json_t *token_text(const qd_evaluation *e, const json_t *id) {
    return text_of(e, &(int32_t){(int32_t)json_integer_value(id)}, 1);
}

void qd_evaluation_add_token_text(qd_evaluation *e) {
    size_t i, j;
    json_t *entry, *id;
    json_array_foreach (json_object_get(e->parts, "trajectories"), i, entry) {
        for (int side = 0; side < QD_SIDES; side++) {
            json_t *own = json_object_get(entry, side == QD_TEACHER ? "teacher" : "quantized"),
                   *texts = json_array();
            json_array_foreach (json_object_get(own, "ids"), j, id)
                json_array_append_new(texts, token_text(e, id));
            json_object_set_new(own, "text", texts);
        }
        json_object_set_new(entry, "prompt",
                            text_of(e, e->prompts.tokens + e->prompts.starts[i],
                                    qd_sequence_length(&e->prompts, (int32_t)i)));
    }
    json_array_foreach (json_object_get(e->parts, "flip_details"), i, entry) {
        json_object_set_new(entry, "teacher_text",
                            token_text(e, json_object_get(entry, "teacher")));
        json_object_set_new(entry, "quantized_text",
                            token_text(e, json_object_get(entry, "quantized")));
    }
}
