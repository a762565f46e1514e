#include "core/worker/evaluate_text.h"

#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/answer.h"
#include "core/eval/statistics.h"
#include "core/plan/settings.h"
#include "core/worker/conditions.h"
#include "core/worker/progress.h"
#include "core/worker/run_generate.h"

/* 1 or 0 for each row that has an answer. */
static json_t *marks_of(const qd_evaluation *e, const qd_sequences *outputs) {
    json_t *marks = json_array();
    for (int32_t i = 0; i < outputs->count; i++) {
        if (!e->rows.items[i].answer)
            continue;
        const int32_t *ids = outputs->tokens + outputs->starts[i];
        size_t count = 0, size;
        while (count < (size_t)qd_sequence_length(outputs, i) &&
               !qd_arch_ends_with(e->arch, ids[count]))
            count++;
        QD_AUTOFREE char *text = qd_tokenizer_decode(e->w->tokenizer, ids, count, &size);
        json_array_append_new(marks,
                              json_integer(qd_answer_matches(text, e->rows.items[i].answer)));
    }
    return marks;
}

static json_t *marked_outputs(const qd_evaluation *e, int side) {
    qd_sequences outputs = {0};
    qd_decoding settings = qd_decoding_of(&e->w->options, &e->w->options.evaluation.text);
    QD_AUTOFREE char *journal =
        qd_evaluation_journal(e, side == QD_TEACHER ? "answers" : "own-answers");
    if (qd_is_autoregressive(e->arch))
        qd_generate(&outputs, e->models[side], &e->prompts, settings, journal,
                    qd_worker_begin(e->w, QD_PART_ANSWERS));
    for (int32_t prompt = 0; !qd_is_autoregressive(e->arch) && prompt < e->prompts.count;
         prompt++) {
        int32_t *ids = qd_sequences_add(&outputs, settings.window);
        for (int32_t i = 0; i < settings.window; i++)
            ids[i] = qd_trace_window(&e->traces[side], prompt)[i].token;
    }
    json_t *marks = marks_of(e, &outputs);
    qd_sequences_free(&outputs);
    return marks;
}

static void add_accuracy(const qd_evaluation *e) {
    json_auto_t *exact = marked_outputs(e, QD_TEACHER);
    json_t *own = marked_outputs(e, QD_QUANTIZED);
    size_t count = json_array_size(own);
    QD_AUTOFREE double *teacher = qd_json_doubles(exact);
    QD_AUTOFREE double *quantized = qd_json_doubles(own);
    json_object_set_new(e->parts, "accuracy",
                        json_pack("{s:I, s:f, s:f, s:o, s:o, s:o}", "answers", (json_int_t)count,
                                  "teacher", qd_mean(teacher, count), "quantized",
                                  qd_mean(quantized, count), "teacher_interval",
                                  qd_interval_json(teacher, count), "interval",
                                  qd_interval_json(quantized, count), "per_sequence", own));
}

void qd_evaluate_own_text(qd_evaluation *e) {
    qd_worker *w = e->w;
    if (!qd_is_autoregressive(e->arch)) {
        int32_t shown = w->options.evaluation.trajectories;
        e->traces[QD_QUANTIZED] =
            qd_trace_new(e->arch, &e->prompts, e->traces[QD_TEACHER].settings, false);
        QD_AUTOFREE char *journal = qd_evaluation_journal(e, "own-text");
        qd_trace_run(&e->traces[QD_QUANTIZED], e->models[QD_QUANTIZED], journal,
                     qd_worker_begin(w, QD_PART_OWN_TEXT));
        QD_AUTOFREE char *steps = qd_evaluation_journal(e, "trajectories");
        json_object_update_new(e->parts,
                               qd_compare_trajectories(e->traces, e->models, shown, steps,
                                                       qd_worker_begin(w, QD_PART_TRAJECTORIES)));
    }
    if (qd_evaluation_answers(e))
        add_accuracy(e);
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
