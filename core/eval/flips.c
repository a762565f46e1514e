#include "core/eval/flips.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/statistics.h"
#include "core/model/prefix_cache.h"

enum { MOST_DETAILS = 5000 };

static json_t *detail_of(int32_t prompt, int32_t position, qd_commit commit, qd_choice own) {
    return json_pack("{s:i, s:i, s:i, s:i, s:i, s:o, s:o, s:o, s:o}", "prompt", prompt, "step",
                     commit.step, "position", position, "teacher", commit.token, "quantized",
                     own.token, "margin", qd_json_number(commit.margin), "teacher_probability",
                     qd_json_number(expf(commit.log_prob)), "quantized_probability",
                     qd_json_number(expf(own.log_prob)), "quantized_probability_of_teacher",
                     qd_json_number(expf(own.target_log_prob)));
}

typedef struct {
    int32_t flipped;
    float kl;
    qd_choice own;
} verdict;

typedef struct {
    const qd_trace *trace;
    qd_model *teacher, *quantized;
    verdict *verdicts; /* [prompts, window] */
} judging;

/* Prompts that go through the teacher's states together, and their commits so far. */
typedef struct {
    const qd_trace *trace;
    int32_t first, count;
    qd_prefix_cache cache;
    int32_t done;
    int32_t *slots; /* of each commit, counted from the first prompt's */
    qd_mat hidden;  /* the quantized model's, at each commit */
    qd_turns turns;
} replay;

static void replay_step(replay *r, int32_t step) {
    const qd_trace *trace = r->trace;
    qd_device *device = r->cache.model->device;
    int32_t window = trace->settings.window, count = 0;
    QD_AUTOFREE int32_t *members = QD_NEW(int32_t, r->count);
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, r->count * window);
    qd_sequences states = {0};
    for (int32_t member = 0; member < r->count; member++)
        for (int32_t i = 0, reach = 0; i < window; i++) {
            if (qd_trace_window(trace, r->first + member)[i].step != step)
                continue;
            if (!reach) {
                members[states.count] = member;
                reach = qd_trace_state(&states, trace, r->first + member, step);
            }
            rows[count] = qd_predicting_row(trace->arch, &states, states.count - 1, reach - i);
            r->slots[r->done + count++] = member * qd_trace_room(trace) + i;
        }
    qd_mark mark = qd_scratch_mark(device);
    if (count)
        QD_TURN (device, &r->turns, qd_step_key(trace->arch, step, trace->settings.steps))
            device->ops->copy(qd_mat_rows(r->hidden, r->done, count),
                              qd_cached_hidden(&r->cache, &states, members, rows, count));
    qd_scratch_rewind(device, mark);
    r->done += count;
    qd_sequences_free(&states);
}

/* The model is given the teacher's tokens, and is conditioned on its own predictions. */
static void replay_canvases(replay *r, int32_t step) {
    const qd_trace *trace = r->trace;
    qd_device *device = r->cache.model->device;
    QD_AUTOFREE int32_t *rows = QD_NEW(int32_t, trace->settings.window);
    for (int32_t member = 0, prompt = r->first; member < r->count; member++, prompt++) {
        if (step >= trace->steps[prompt])
            continue;
        int32_t count = 0;
        for (int32_t i = 0; i < trace->settings.window; i++)
            if (qd_trace_window(trace, prompt)[i].step == step) {
                rows[count] = i % trace->arch->mask.block;
                r->slots[r->done + count++] = member * qd_trace_room(trace) + i;
            }
        qd_mark mark = qd_scratch_mark(device);
        qd_mat hidden = qd_trace_replay(&r->cache, trace, prompt, member, step);
        device->ops->mix(qd_mat_rows(r->hidden, r->done, count), hidden,
                         qd_arena_copy(&device->scratch, rows, (size_t)trace->settings.window * 4),
                         NULL, 1, false);
        qd_scratch_rewind(device, mark);
        r->done += count;
    }
}

static void judge_commits(const judging *all, const replay *r) {
    const qd_trace *trace = all->trace;
    qd_device *device = all->teacher->device;
    int64_t room = qd_trace_room(trace), count = r->done, width = trace->arch->width;
    QD_AUTOFREE qd_choice *choices = QD_NEW(qd_choice, 2 * count);
    QD_AUTOFREE qd_distance *distances = QD_NEW(qd_distance, count);
    QD_AUTOFREE qd_draw *draws = QD_NEW(qd_draw, count);
    for (int64_t i = 0; i < count; i++)
        draws[i].target = qd_trace_window(trace, r->first)[r->slots[i]].token;
    qd_mat recorded = qd_scratch(device, device->work, r->count * room, width);
    device->ops->upload(recorded, trace->hidden + r->first * room * width, QD_F32);
    recorded = qd_gather(device, recorded,
                         qd_arena_copy(&device->scratch, r->slots, (size_t)count * 4), count);
    const qd_prediction both[] = {{all->teacher, recorded, choices},
                                  {all->quantized, r->hidden, choices + count}};
    qd_predict_beside(distances, both, QD_COUNT(both), draws);
    for (int64_t i = 0; i < count; i++) {
        qd_choice own = choices[count + i];
        all->verdicts[(r->first + r->slots[i] / room) * trace->settings.window +
                      r->slots[i] % room] =
            (verdict){own.token != choices[i].token, distances[i].kl, own};
    }
}

static int32_t batch_size(void *context, int32_t first) {
    const qd_trace *trace = ((const judging *)context)->trace;
    return qd_canvas_count(trace->prompts, first, qd_trace_room(trace), trace->arch);
}

static void judge_batch(void *context, int32_t first, qd_progress progress) {
    const judging *all = context;
    const qd_trace *trace = all->trace;
    qd_device *device = all->teacher->device;
    qd_sequences prompts = qd_sequences_view(trace->prompts, first, batch_size(context, first));
    int32_t commits = prompts.count * trace->settings.window, steps = trace->settings.steps;
    QD_AUTOFREE int32_t *slots = QD_NEW(int32_t, commits);
    qd_mark mark = qd_scratch_mark(device);
    replay r = {.trace = trace, .first = first, .count = prompts.count, .slots = slots};
    r.hidden = qd_scratch(device, device->work, commits, trace->arch->width);
    r.cache = qd_prefix_cache_new(all->quantized, &prompts, qd_trace_room(trace));
    for (int32_t step = 0; r.done < commits; step++) {
        qd_progress_report(progress, QD_MIN(step, steps - 1), steps);
        (qd_refines_canvas(trace->arch) ? replay_canvases : replay_step)(&r, step);
    }
    judge_commits(all, &r);
    qd_prefix_cache_free(&r.cache);
    qd_scratch_rewind(device, mark);
}

static int by_step(const void *left, const void *right, void *commits) {
    const qd_commit *window = commits;
    int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return window[a].step != window[b].step ? window[a].step - window[b].step : a - b;
}

/* A prompt's flips, in the order of their commits. */
static void add_details(json_t *details, const qd_trace *trace, int32_t prompt,
                        const verdict *verdicts) {
    const qd_commit *commits = qd_trace_window(trace, prompt);
    QD_AUTOFREE int32_t *flipped = QD_NEW(int32_t, trace->settings.window);
    size_t count = 0;
    for (int32_t i = 0; i < trace->settings.window; i++)
        if (verdicts[i].flipped)
            flipped[count++] = i;
    qsort_r(flipped, count, sizeof *flipped, by_step, (void *)commits);
    for (size_t i = 0; i < count && json_array_size(details) < MOST_DETAILS; i++)
        json_array_append_new(
            details, detail_of(prompt, flipped[i], commits[flipped[i]], verdicts[flipped[i]].own));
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
                               trace->settings.steps,
                               batch_size,
                               judge_batch,
                               &(judging){trace, teacher, quantized, verdicts},
                               {{verdicts, window * sizeof *verdicts}}},
                   progress);
    json_t *counts = json_array();
    for (int32_t i = 0; i < trace->prompts->count; i++) {
        for (const verdict *v = verdicts + i * window; v < verdicts + (i + 1) * window; v++) {
            flips[i] += v->flipped;
            kl[i] += v->kl / (double)window;
        }
        if (details)
            add_details(details, trace, i, verdicts + i * window);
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
