#include "core/eval/flips.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/statistics.h"

enum { MOST_DETAILS = 5000 };

/* One prompt's states, with the row and the position of each commit in them. */
typedef struct {
    qd_sequences canvas;
    int32_t *rows, *positions;
} replay;

static replay replay_of(const qd_trace *trace, int32_t prompt) {
    int32_t window = trace->settings.window, count = 0;
    const qd_commit *commits = qd_trace_window(trace, prompt);
    replay r = {{0}, QD_NEW(int32_t, window), QD_NEW(int32_t, window)};
    for (int32_t step = 0; step < trace->settings.steps; step++)
        for (int32_t i = 0, before = count; i < window; i++) {
            if (commits[i].step != step)
                continue;
            if (count == before)
                qd_trace_state(&r.canvas, trace, prompt, step);
            r.rows[count] =
                qd_predicting_row(trace->arch, &r.canvas, r.canvas.count - 1, window - i);
            r.positions[count++] = i;
        }
    return r;
}

static json_t *detail_of(int32_t prompt, int32_t position, qd_commit commit, qd_choice own) {
    return json_pack("{s:i, s:i, s:i, s:i, s:i, s:o, s:o, s:o, s:o}", "prompt", prompt, "step",
                     commit.step, "position", position, "teacher", commit.token, "quantized",
                     own.token, "margin", qd_json_number(commit.margin), "teacher_probability",
                     qd_json_number(expf(commit.log_prob)), "quantized_probability",
                     qd_json_number(expf(own.log_prob)), "quantized_probability_of_teacher",
                     qd_json_number(expf(own.target_log_prob)));
}

typedef struct {
    int32_t position, flipped;
    qd_choice own;
} verdict;

typedef struct {
    const qd_trace *trace;
    qd_model *teacher, *quantized;
    verdict *verdicts; /* [prompts, window], in the order of the commits */
    double *kl;        /* [prompts] */
} judging;

static void judge_prompt(void *context, int32_t prompt, qd_progress progress) {
    (void)progress;
    const judging *all = context;
    const qd_trace *trace = all->trace;
    qd_model *teacher = all->teacher, *quantized = all->quantized;
    qd_device *device = teacher->device;
    int64_t window = trace->settings.window, width = trace->arch->width;
    const qd_commit *commits = qd_trace_window(trace, prompt);
    replay r = replay_of(trace, prompt);
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, 2 * window);
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, window);
    QD_AUTOFREE qd_draw *draws = QD_NEW(qd_draw, window);
    for (int64_t i = 0; i < window; i++)
        draws[i].target = commits[r.positions[i]].token;
    qd_mark mark = qd_scratch_mark(device);
    qd_mat recorded = qd_scratch(device, device->work, window, width);
    device->ops->upload(recorded, trace->hidden + prompt * window * width, QD_F32);
    recorded = qd_gather(device, recorded,
                         qd_arena_copy(&device->scratch, r.positions, (size_t)window * 4), window);
    qd_mat hidden = qd_model_hidden(quantized, &r.canvas, r.rows, window);
    const qd_prediction both[] = {{teacher, recorded, choices},
                                  {quantized, hidden, choices + window}};
    qd_predict_beside(distances, both, QD_COUNT(both), draws);
    qd_scratch_rewind(device, mark);
    for (int64_t i = 0; i < window; i++) {
        qd_choice own = choices[window + i];
        all->verdicts[prompt * window + i] =
            (verdict){r.positions[i], own.token != choices[i].token, own};
        all->kl[prompt] += distances[i].kl / (double)window;
    }
    qd_sequences_free(&r.canvas);
    free(r.rows);
    free(r.positions);
}

json_t *qd_flips(json_t *details, const qd_trace *trace, qd_model *teacher, qd_model *quantized,
                 const char *journal, qd_progress progress) {
    size_t count = (size_t)trace->prompts->count;
    QD_AUTOFREE double *flips = QD_NEW(double, count);
    QD_AUTOFREE double *kl = QD_NEW(double, count);
    size_t window = (size_t)trace->settings.window;
    QD_AUTOFREE verdict *verdicts = QD_NEW(verdict, count * window);
    qd_journal_run(journal,
                   (qd_pieces){trace->prompts->count,
                               1,
                               NULL,
                               judge_prompt,
                               &(judging){trace, teacher, quantized, verdicts, kl},
                               {{verdicts, window * sizeof *verdicts}, {kl, sizeof *kl}}},
                   progress);
    json_t *counts = json_array();
    for (int32_t i = 0; i < trace->prompts->count; i++) {
        for (const verdict *v = verdicts + i * window; v < verdicts + (i + 1) * window; v++) {
            flips[i] += v->flipped;
            if (v->flipped && details && json_array_size(details) < MOST_DETAILS)
                json_array_append_new(
                    details,
                    detail_of(i, v->position, qd_trace_window(trace, i)[v->position], v->own));
        }
        json_array_append_new(counts, json_integer((json_int_t)flips[i]));
    }
    return json_pack(
        "{s:I, s:I, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "sequences", (json_int_t)count, "commits",
        (json_int_t)count * (json_int_t)window, "mean", qd_json_number(qd_mean(flips, count)),
        "std", qd_json_number(qd_standard_deviation(flips, count)), "interval",
        qd_interval_json(flips, count), "commit_kl", qd_json_number(qd_mean(kl, count)),
        "commit_kl_interval", qd_interval_json(kl, count), "per_sequence", counts,
        "commit_kl_per_sequence", qd_json_numbers(kl, count));
}
