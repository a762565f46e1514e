#include "core/worker/accuracy.h"

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/answer.h"
#include "core/eval/choices.h"
#include "core/eval/statistics.h"
#include "core/plan/identity.h"
#include "core/plan/settings.h"
#include "core/worker/cache.h"
#include "core/worker/conditions.h"
#include "core/worker/progress.h"
#include "core/worker/run_generate.h"

/* One model on some rows. */
typedef struct {
    const qd_evaluation *e;
    const qd_prompts *rows;
    int side;
    const char *name;      /* for its journals */
    const qd_trace *trace; /* of those rows, if the model has already decoded them */
} sitting;

static bool is_written(const qd_prompt *row) {
    return row->answer && !row->choice_count;
}

static char *journal_of(sitting s, const char *work) {
    QD_AUTOFREE char *name = qd_format("%s-%s-%d", s.name, work, s.side);
    return qd_evaluation_journal(s.e, name);
}

/* For each row whose answer is written. */
static qd_sequences outputs_of(sitting s) {
    qd_worker *w = s.e->w;
    qd_decoding settings = qd_decoding_of(&w->options, &w->options.evaluation.text);
    qd_sequences prompts = {0}, outputs = {0};
    for (int32_t i = 0; i < s.rows->count; i++) {
        const qd_prompt *row = &s.rows->items[i];
        if (is_written(row) && !s.trace)
            qd_sequences_add_copy(&prompts, row->tokens.ids, (int32_t)row->tokens.count);
        int32_t *ids =
            is_written(row) && s.trace ? qd_sequences_add(&outputs, settings.window) : NULL;
        for (int32_t j = 0; ids && j < settings.window; j++)
            ids[j] = qd_trace_token(s.trace, i, j, QD_NEVER);
    }
    QD_AUTOFREE char *journal = journal_of(s, "written");
    if (prompts.count)
        qd_generate(&outputs, s.e->models[s.side], &prompts, settings, journal,
                    qd_worker_begin(w, QD_PART_ANSWERS));
    qd_sequences_free(&prompts);
    return outputs;
}

static bool is_right(const qd_evaluation *e, const qd_sequences *outputs, int32_t index,
                     const char *answer) {
    const int32_t *ids = outputs->tokens + outputs->starts[index];
    size_t count = 0, size;
    while (count < (size_t)qd_sequence_length(outputs, index) &&
           !qd_arch_ends_with(e->arch, ids[count]))
        count++;
    QD_AUTOFREE char *text = qd_tokenizer_decode(e->w->tokenizer, ids, count, &size);
    return qd_answer_matches(text, answer);
}

static bool has_choices(const qd_prompts *rows) {
    for (int32_t i = 0; i < rows->count; i++)
        if (rows->items[i].choice_count)
            return true;
    return false;
}

/* {"right", "normalized"}: 1 or 0 for each row that has an answer. */
static json_t *marks_of(sitting s) {
    qd_worker *w = s.e->w;
    QD_AUTOFREE qd_row_mark *marks = QD_NEW(qd_row_mark, s.rows->count);
    QD_AUTOFREE char *journal = journal_of(s, "chosen");
    if (has_choices(s.rows))
        qd_mark_choices(marks, s.e->models[s.side], s.rows, w->options.evaluation.choice_draws,
                        journal, qd_worker_begin(w, QD_PART_ANSWERS));
    qd_sequences outputs = outputs_of(s);
    for (int32_t i = 0, written = 0; written < outputs.count; i++)
        if (is_written(&s.rows->items[i]))
            marks[i].right = marks[i].normalized =
                is_right(s.e, &outputs, written++, s.rows->items[i].answer);
    qd_sequences_free(&outputs);
    json_t *right = json_array(), *normalized = json_array();
    for (int32_t i = 0; i < s.rows->count; i++)
        if (s.rows->items[i].answer) {
            json_array_append_new(right, json_integer(marks[i].right));
            json_array_append_new(normalized, json_integer(marks[i].normalized));
        }
    return json_pack("{s:o, s:o}", "right", right, "normalized", normalized);
}

static json_t *summary_of(json_t *const marks[QD_SIDES], const char *key) {
    json_t *own = json_object_get(marks[QD_QUANTIZED], key);
    size_t count = json_array_size(own);
    QD_AUTOFREE double *teacher = qd_json_doubles(json_object_get(marks[QD_TEACHER], key));
    QD_AUTOFREE double *quantized = qd_json_doubles(own);
    QD_AUTOFREE double *drops = QD_NEW(double, count);
    for (size_t i = 0; i < count; i++)
        drops[i] = teacher[i] - quantized[i];
    return json_pack("{s:I, s:f, s:f, s:o, s:o, s:o, s:O, s:O}", "answers", (json_int_t)count,
                     "teacher", qd_mean(teacher, count), "quantized", qd_mean(quantized, count),
                     "teacher_interval", qd_interval_json(teacher, count), "interval",
                     qd_interval_json(quantized, count), "drop_interval",
                     qd_interval_json(drops, count), "teacher_per_sequence",
                     json_object_get(marks[QD_TEACHER], key), "per_sequence", own);
}

/* Steals the marks. */
static json_t *report(const qd_prompts *rows, json_t *const marks[QD_SIDES]) {
    json_t *part = summary_of(marks, "right");
    if (has_choices(rows))
        json_object_set_new(part, "normalized", summary_of(marks, "normalized"));
    json_decref(marks[QD_TEACHER]);
    json_decref(marks[QD_QUANTIZED]);
    return part;
}

/* They are kept in the cache, since every artifact of a model is held against the same ones. */
static json_t *teacher_marks(sitting s, const json_t *conditions) {
    qd_worker *w = s.e->w;
    QD_AUTOFREE char *path = qd_worker_cache_path(w, "marks", json_deep_copy(conditions));
    if (!path || qd_path_exists(path))
        return path ? qd_json_load(path, 0, w->err) : NULL;
    json_auto_t *marks = marks_of(s);
    return !qd_worker_may_share(w) || qd_json_save(path, marks, w->err) ? json_incref(marks) : NULL;
}

static json_t *score_task(const qd_evaluation *e, size_t index) {
    json_auto_t *conditions = qd_task_conditions(e, index);
    qd_digest digest = qd_digest_of(conditions);
    const qd_prompts *rows = &e->tasks[index];
    json_t *marks[QD_SIDES] = {
        teacher_marks((sitting){e, rows, QD_TEACHER, digest.hex}, conditions)};
    if (!marks[QD_TEACHER])
        return NULL;
    marks[QD_QUANTIZED] = marks_of((sitting){e, rows, QD_QUANTIZED, digest.hex});
    json_t *task =
        json_pack("{s:O, s:s}", "name", json_array_get(e->w->options.evaluation.tasks, index),
                  "sha256", digest.hex);
    json_object_update_new(task, report(rows, marks));
    return task;
}

static bool add_tasks(qd_evaluation *e) {
    size_t count = json_array_size(e->w->options.evaluation.tasks);
    json_auto_t *corpora = json_array();
    json_int_t answers = 0;
    double teacher = 0, quantized = 0;
    for (size_t i = 0; i < count; i++) {
        json_t *task = score_task(e, i);
        if (!task)
            return false;
        json_array_append_new(corpora, task);
        answers += qd_json_integer(task, "answers");
        teacher += qd_json_real(task, "teacher") / (double)count;
        quantized += qd_json_real(task, "quantized") / (double)count;
    }
    json_object_set_new(e->parts, "tasks",
                        json_pack("{s:I, s:f, s:f, s:O}", "answers", answers, "teacher", teacher,
                                  "quantized", quantized, "corpora", corpora));
    return true;
}

bool qd_evaluate_accuracy(qd_evaluation *e) {
    if (qd_evaluation_answers(e)) {
        json_t *marks[QD_SIDES];
        for (int side = 0; side < QD_SIDES; side++)
            marks[side] =
                marks_of((sitting){e, &e->rows, side, "answers",
                                   qd_is_autoregressive(e->arch) ? NULL : &e->traces[side]});
        json_object_set_new(e->parts, "accuracy", report(&e->rows, marks));
    }
    return !e->w->options.evaluation.tasks || add_tasks(e);
}
