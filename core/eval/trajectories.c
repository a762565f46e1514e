#include "core/eval/trajectories.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/stability.h"

static json_t *counting_to(int32_t end) {
    json_t *numbers = json_array();
    for (int32_t i = 0; i < end; i++)
        json_array_append_new(numbers, json_integer(i));
    return numbers;
}

/* The mean over the first prompts' windows, with each model in its own state before `step`. */
static double squared_distance(const qd_trace traces[QD_SIDES], qd_model *const models[QD_SIDES],
                               int32_t prompts, int32_t step) {
    int32_t window = traces->settings.window, count = prompts * window;
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, count);
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, count);
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, count);
    qd_prediction predictions[QD_SIDES];
    qd_mark mark = qd_scratch_mark(models[0]->device);
    for (int side = 0; side < QD_SIDES; side++) {
        qd_sequences canvas = {0};
        for (int32_t prompt = 0; prompt < prompts; prompt++)
            qd_trace_state(&canvas, &traces[side], prompt, step);
        for (int32_t i = 0; i < count; i++)
            rows[i] = qd_predicting_row(traces->arch, &canvas, i / window, window - i % window);
        predictions[side] = (qd_prediction){
            models[side], qd_model_hidden(models[side], &canvas, rows, count), choices};
        qd_sequences_free(&canvas);
    }
    qd_predict_beside(distances, predictions, QD_SIDES, NULL);
    qd_scratch_rewind(models[0]->device, mark);
    double sum = 0;
    for (int32_t i = 0; i < count; i++)
        sum += distances[i].squared;
    return sum / count;
}

typedef struct {
    const qd_trace *traces;
    qd_model *const *models;
    int32_t shown;
    double *means; /* per step */
} comparison;

static void compare_step(void *context, int32_t step, qd_progress progress) {
    (void)progress;
    const comparison *all = context;
    all->means[step] = squared_distance(all->traces, all->models, all->shown, step);
}

/* The first step whose commits differ, or null. */
static json_t *first_flip(const qd_trace traces[QD_SIDES], int32_t prompt) {
    const qd_commit *a = qd_trace_window(&traces[QD_TEACHER], prompt),
                    *b = qd_trace_window(&traces[QD_QUANTIZED], prompt);
    int32_t first = INT32_MAX;
    for (int32_t i = 0; i < traces->settings.window; i++)
        if (a[i].token != b[i].token || a[i].step != b[i].step)
            first = QD_MIN(first, QD_MIN(a[i].step, b[i].step));
    return first == INT32_MAX ? json_null() : json_integer(first);
}

static json_t *mse_prob(const qd_trace traces[QD_SIDES], qd_model *const models[QD_SIDES],
                        int32_t shown, const char *journal, qd_progress progress) {
    int32_t steps = traces->settings.steps;
    QD_AUTOFREE double *means = QD_NEW(double, steps);
    qd_journal_run(journal,
                   (qd_pieces){steps,
                               1,
                               NULL,
                               compare_step,
                               &(comparison){traces, models, shown, means},
                               {{means, sizeof *means}}},
                   progress);
    json_t *first_flips = json_array();
    for (int32_t prompt = 0; prompt < traces->prompts->count; prompt++)
        json_array_append_new(first_flips, first_flip(traces, prompt));
    return json_pack("{s:o, s:o, s:i, s:o}", "step", counting_to(steps), "mean",
                     qd_json_numbers(means, (size_t)steps), "prompts", shown, "first_flip",
                     first_flips);
}

static json_t *trajectory_of(const qd_trace *trace, int32_t prompt) {
    json_t *ids = json_array(), *steps = json_array(), *lags = json_array(),
           *probabilities = json_array();
    const qd_commit *commits = qd_trace_window(trace, prompt);
    for (const qd_commit *c = commits; c < commits + trace->settings.window; c++) {
        json_array_append_new(ids, json_integer(c->token));
        json_array_append_new(steps, json_integer(c->step));
        json_array_append_new(lags, json_integer(c->lag));
        json_array_append_new(probabilities, qd_json_number(expf(c->log_prob)));
    }
    return json_pack("{s:o, s:o, s:o, s:o}", "ids", ids, "step", steps, "lag", lags, "probability",
                     probabilities);
}

json_t *qd_compare_trajectories(const qd_trace traces[QD_SIDES], qd_model *const models[QD_SIDES],
                                int32_t shown, const char *journal, qd_progress progress) {
    const qd_trace *teacher = &traces[QD_TEACHER], *quantized = &traces[QD_QUANTIZED];
    shown = QD_MIN(shown, teacher->prompts->count);
    json_int_t commits = (json_int_t)teacher->prompts->count * teacher->settings.window;
    json_t *whole = json_array();
    for (int32_t prompt = 0; prompt < shown; prompt++)
        json_array_append_new(whole,
                              json_pack("{s:o, s:o}", "teacher", trajectory_of(teacher, prompt),
                                        "quantized", trajectory_of(quantized, prompt)));
    return json_pack("{s:{s:I, s:o, s:o, s:o}, s:{s:I, s:o, s:o}, s:o, s:o}", "stability_lag",
                     "commits", commits, "lag", counting_to(teacher->settings.steps + 1), "teacher",
                     qd_stability_ccdf(teacher), "quantized", qd_stability_ccdf(quantized),
                     "post_commit", "commits", commits, "teacher", qd_stability_summary(teacher),
                     "quantized", qd_stability_summary(quantized), "mse_prob",
                     mse_prob(traces, models, shown, journal, progress), "trajectories", whole);
}
