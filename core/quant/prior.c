#include "core/quant/prior.h"

#include "core/base/json.h"
#include "core/base/memory.h"

static double commit_weight(const qd_probing *probing, int32_t step) {
    int32_t steps = probing->decoding.steps;
    if (probing->schedule == QD_EVEN)
        return 1;
    int32_t t = probing->schedule == QD_EARLY ? step : steps - 1 - step;
    return fmax(1 - (double)QD_MAX(t, 0) / steps, probing->schedule_floor);
}

static double confidence(const qd_probing *probing, qd_choice choice) {
    return probing->reliability == QD_BY_PROBABILITY ? exp((double)choice.log_prob)
           : probing->reliability == QD_BY_ENTROPY   ? -choice.entropy
                                                     : choice.margin;
}

/* Adds one sequence's step, once its commits are picked. Those were masked during the step too. */
static void add_step(double *frontier, double *reliability, const qd_probing *probing,
                     const qd_denoiser *denoiser, int32_t sequence) {
    const qd_slot *slots = qd_denoiser_window(denoiser, sequence);
    qd_cursor at = denoiser->cursors[sequence];
    double low = INFINITY, high = -INFINITY;
    for (int32_t i = at.first; i < at.end; i++)
        if (slots[i].committed >= denoiser->step) {
            low = fmin(low, confidence(probing, slots[i].choice));
            high = fmax(high, confidence(probing, slots[i].choice));
        }
    for (int32_t i = at.first; i < QD_MIN(at.end, probing->decoding.window); i++) {
        if (slots[i].committed == denoiser->step)
            frontier[i] += commit_weight(probing, denoiser->step);
        if (slots[i].committed >= denoiser->step)
            reliability[i] +=
                high > low ? (confidence(probing, slots[i].choice) - low) / (high - low) : 1;
    }
}

static double total_of(const double *values, int32_t count) {
    double total = 0;
    for (int32_t i = 0; i < count; i++)
        total += values[i];
    return total;
}

static json_t *combine(double *frontier, double *reliability, const qd_probing *probing) {
    int32_t window = probing->decoding.window;
    double frontier_total = total_of(frontier, window);
    double reliability_total = total_of(reliability, window);
    double balance = probing->balance > 0 ? probing->balance : frontier_total / reliability_total;
    double first = probing->terms == QD_RELIABILITY_TERM ? 0 : 1;
    double second = probing->terms == QD_FRONTIER_TERM ? 0 : balance;
    double mean = (first * frontier_total + second * reliability_total) / window;
    QD_AUTOFREE double *weights = QD_NEW(double, window);
    for (int32_t i = 0; i < window; i++) {
        frontier[i] = (float)(first * frontier[i] / mean);
        reliability[i] = (float)(second * reliability[i] / mean);
        weights[i] = (float)(frontier[i] + reliability[i]);
    }
    size_t count = (size_t)window;
    return json_pack("{s:o, s:o, s:o, s:o}", "weights", qd_json_numbers(weights, count), "frontier",
                     qd_json_numbers(frontier, count), "reliability",
                     qd_json_numbers(reliability, count), "balance", qd_json_number((float)second));
}

typedef struct {
    const qd_probing *probing;
    double *frontier, *reliability; /* [prompts, window] */
} sums;

static void watch_step(void *context, const qd_denoiser *denoiser) {
    const sums *s = context;
    for (int32_t i = 0; i < (denoiser->model->device->count ? 1 : denoiser->count); i++) {
        int64_t first = (int64_t)(denoiser->first + i) * denoiser->settings.window;
        add_step(s->frontier + first, s->reliability + first, s->probing, denoiser, i);
    }
}

json_t *qd_prior_probe(qd_model *teacher, const qd_sequences *prompts, const qd_probing *probing,
                       const char *journal, qd_progress progress) {
    size_t window = (size_t)probing->decoding.window, slots = prompts->count * window;
    QD_AUTOFREE double *frontier = QD_NEW(double, slots);
    QD_AUTOFREE double *reliability = QD_NEW(double, slots);
    qd_watcher watcher = {watch_step,
                          &(sums){probing, frontier, reliability},
                          {{frontier, window * 8}, {reliability, window * 8}}};
    qd_denoise(NULL, teacher, prompts, probing->decoding, watcher, journal, progress);
    for (size_t slot = window; slot < slots; slot++) {
        frontier[slot % window] += frontier[slot];
        reliability[slot % window] += reliability[slot];
    }
    return combine(frontier, reliability, probing);
}

float *qd_prior_lay(const json_t *window, float floor, const qd_sequences *samples,
                    const qd_arch *arch) {
    float *weights = QD_NEW(float, qd_sequences_rows(samples));
    int32_t size = (int32_t)json_array_size(window);
    for (int32_t i = 0; i < samples->count; i++) {
        int32_t first = samples->starts[i + 1] - size - (arch->family->shift ? 1 : 0);
        for (int32_t row = samples->starts[i]; row < samples->starts[i + 1]; row++)
            weights[row] =
                row < first || row >= first + size
                    ? floor
                    : (float)json_number_value(json_array_get(window, (size_t)(row - first)));
    }
    return weights;
}
