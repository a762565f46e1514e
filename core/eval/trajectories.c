#include "core/eval/trajectories.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/stability.h"
#include "core/model/prefix_cache.h"

static json_t *counting_to(int32_t end) {
    json_t *numbers = json_array();
    for (int32_t i = 0; i < end; i++)
        json_array_append_new(numbers, json_integer(i));
    return numbers;
}

/* Two decodings are compared at each step. Where they go in blocks, each at its own pace, they are
 * compared at the start of each block, and only there. Either is a stage. */
static int32_t stage_count(const qd_trace *trace) {
    const qd_decoding *s = &trace->settings;
    return qd_decodes_in_blocks(trace->arch) ? (int32_t)qd_ceil_div(s->window, s->block_length)
                                             : s->steps;
}

/* The first position that is open at a stage. */
static int32_t stage_start(const qd_trace *trace, int32_t prompt, int32_t stage) {
    qd_mask mask = trace->arch->mask;
    int32_t before =
        mask.from_end || !mask.block ? 0 : qd_sequence_length(trace->prompts, prompt) % mask.block;
    return QD_MAX(stage * mask.block - before, 0);
}

static int32_t stage_step(const qd_trace *trace, int32_t prompt, int32_t stage) {
    return qd_decodes_in_blocks(trace->arch)
               ? qd_trace_window(trace, prompt)[stage_start(trace, prompt, stage)].opened
               : stage;
}

typedef struct {
    const qd_trace *traces;
    qd_model *const *models;
    qd_sequences shown;
    double *distances; /* [shown, stages] */
} comparison;

/* The mean over each prompt's open positions, with each model in its own state. */
static void compare_stage(const comparison *all, qd_prefix_cache *caches, int32_t first,
                          int32_t prompts, int32_t stage) {
    int32_t most = prompts * qd_trace_room(all->traces), count = 0;
    QD_AUTOFREE int32_t *members = QD_NEW(int32_t, prompts);
    QD_AUTOFREE int32_t *ends = QD_NEW(int32_t, prompts + 1);
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, most);
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, most);
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, most);
    qd_prediction predictions[QD_SIDES];
    for (int side = 0; side < QD_SIDES; side++) {
        const qd_trace *trace = &all->traces[side];
        qd_sequences states = {0};
        count = 0;
        for (int32_t p = 0; p < prompts; p++) {
            int32_t reach =
                qd_trace_state(&states, trace, first + p, stage_step(trace, first + p, stage));
            for (int32_t i = stage_start(trace, first + p, stage); i < reach; i++)
                rows[count++] = qd_predicting_row(trace->arch, &states, p, reach - i);
            members[p] = p;
            ends[p + 1] = count;
        }
        predictions[side] = (qd_prediction){
            all->models[side], qd_cached_hidden(&caches[side], &states, members, rows, count),
            choices};
        qd_sequences_free(&states);
    }
    qd_predict_beside(distances, predictions, QD_SIDES, NULL);
    for (int32_t p = 0; p < prompts; p++)
        for (int32_t i = ends[p]; i < ends[p + 1]; i++)
            all->distances[(first + p) * stage_count(all->traces) + stage] +=
                (double)distances[i].squared / (ends[p + 1] - ends[p]);
}

static int32_t batch_size(void *context, int32_t first) {
    const comparison *all = context;
    return qd_canvas_count(&all->shown, first, qd_trace_room(all->traces), all->traces->arch);
}

static void compare_batch(void *context, int32_t first, qd_progress progress) {
    const comparison *all = context;
    qd_device *device = all->models[0]->device;
    qd_sequences prompts = qd_sequences_view(&all->shown, first, batch_size(context, first));
    qd_mark start = qd_scratch_mark(device);
    qd_prefix_cache caches[QD_SIDES];
    for (int side = 0; side < QD_SIDES; side++)
        caches[side] = qd_prefix_cache_new(all->models[side], &prompts, qd_trace_room(all->traces));
    qd_mark mark = qd_scratch_mark(device);
    for (int32_t stage = 0; stage < stage_count(all->traces); stage++) {
        qd_progress_report(progress, stage, stage_count(all->traces));
        compare_stage(all, caches, first, prompts.count, stage);
        qd_scratch_rewind(device, mark);
    }
    for (int side = 0; side < QD_SIDES; side++)
        qd_prefix_cache_free(&caches[side]);
    qd_scratch_rewind(device, start);
}

/* The first stage whose commits differ, or null. */
static json_t *first_flip(const qd_trace traces[QD_SIDES], int32_t prompt) {
    const qd_commit *a = qd_trace_window(&traces[QD_TEACHER], prompt),
                    *b = qd_trace_window(&traces[QD_QUANTIZED], prompt);
    int32_t first = QD_NEVER, stage = stage_count(traces) - 1;
    for (int32_t i = 0; i < traces->settings.window; i++)
        if (a[i].token != b[i].token || a[i].step != b[i].step)
            first = QD_MIN(first, QD_MIN(a[i].step, b[i].step));
    while (stage_step(traces, prompt, stage) > first)
        stage--;
    return first == QD_NEVER ? json_null() : json_integer(stage);
}

static json_t *mse_prob(const qd_trace traces[QD_SIDES], qd_model *const models[QD_SIDES],
                        int32_t shown, const char *journal, qd_progress progress) {
    int32_t stages = stage_count(traces);
    QD_AUTOFREE double *distances = QD_NEW(double, shown *stages);
    qd_journal_run(
        journal,
        (qd_pieces){
            shown,
            stages,
            batch_size,
            compare_batch,
            &(comparison){traces, models, qd_sequences_view(traces->prompts, 0, shown), distances},
            {{distances, (size_t)stages * sizeof *distances}}},
        progress);
    QD_AUTOFREE double *means = QD_NEW(double, stages);
    for (int32_t i = 0; i < shown * stages; i++)
        means[i % stages] += distances[i] / shown;
    json_t *first_flips = json_array();
    for (int32_t prompt = 0; prompt < traces->prompts->count; prompt++)
        json_array_append_new(first_flips, first_flip(traces, prompt));
    return json_pack("{s:s, s:o, s:o, s:i, s:o}", "unit",
                     qd_decodes_in_blocks(traces->arch) ? "block" : "step", "step",
                     counting_to(stages), "mean", qd_json_numbers(means, (size_t)stages), "prompts",
                     shown, "first_flip", first_flips);
}

static json_t *trajectory_of(const qd_trace *trace, int32_t prompt) {
    json_t *ids = json_array(), *steps = json_array(), *lags = json_array(),
           *probabilities = json_array();
    const qd_commit *commits = qd_trace_window(trace, prompt);
    for (const qd_commit *c = commits; c < commits + trace->settings.window; c++) {
        json_array_append_new(
            ids, json_integer(qd_trace_token(trace, prompt, (int32_t)(c - commits), QD_NEVER)));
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
                     "commits", commits, "lag",
                     counting_to(qd_longest_stay(teacher->arch, &teacher->settings) + 1), "teacher",
                     qd_stability_ccdf(teacher), "quantized", qd_stability_ccdf(quantized),
                     "post_commit", "commits", commits, "teacher", qd_stability_summary(teacher),
                     "quantized", qd_stability_summary(quantized), "mse_prob",
                     mse_prob(traces, models, shown, journal, progress), "trajectories", whole);
}
