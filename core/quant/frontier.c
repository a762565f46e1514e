#include "core/quant/frontier.h"

#include "core/base/memory.h"
#include "kernels/math/random.h"

#define PEAK 4.0F /* the weight of a close decision that commits at the state's own step */

/* A prompt's states are spread evenly over the steps, from a random start. */
static int32_t step_of(const qd_trace *trace, int32_t index, int32_t count, uint64_t key) {
    int32_t prompts = trace->prompts->count, prompt = index % prompts, turn = index / prompts;
    int32_t turns = (int32_t)qd_ceil_div(count - prompt, prompts);
    return (int32_t)((turn + (double)qd_uniform(qd_key(key, (uint64_t)prompt))) / turns *
                     trace->steps[prompt]);
}

/* `places` has the sample that each of the states became. */
static void replay_signals(qd_sequences *samples, qd_model *model, const qd_trace *trace,
                           const int32_t *places, uint64_t key) {
    qd_device *device = model->device;
    int32_t prompts = trace->prompts->count, count = samples->count,
            length = model->arch->mask.block;
    int64_t width = model->arch->width;
    samples->signals = QD_NEW(float, qd_sequences_rows(samples) * width);
    qd_turns turns = {0};
    for (int32_t prompt = 0; prompt < prompts; prompt++)
        QD_TURN (device, &turns, qd_rough_size(qd_sequence_length(trace->prompts, prompt))) {
            qd_mark start = qd_scratch_mark(device);
            qd_sequences own = qd_sequences_view(trace->prompts, prompt, 1);
            qd_prefix_cache cache = qd_prefix_cache_new(model, &own, qd_trace_room(trace));
            qd_mark mark = qd_scratch_mark(device);
            for (int32_t index = prompt, step = 0; index < count; index += prompts) {
                for (; step < step_of(trace, index, count, key); step++) {
                    qd_trace_replay(&cache, trace, prompt, 0, step);
                    qd_scratch_rewind(device, mark);
                }
                int32_t sample = places[index];
                device->ops->download(
                    samples->signals + (samples->starts[sample + 1] - length) * width, QD_F32,
                    qd_mat_rows(cache.signals, qd_sequence_length(samples, sample) - length,
                                length));
            }
            qd_prefix_cache_free(&cache);
            qd_scratch_rewind(device, start);
        }
}

float *qd_frontier_states(qd_sequences *samples, qd_model *model, const qd_trace *trace,
                          int32_t count, qd_frontier frontier, uint64_t key) {
    int32_t prompts = trace->prompts->count;
    /* Shuffled, so that samples which are held back from the end are like the rest. */
    QD_AUTOFREE int32_t *order = QD_NEW(int32_t, count);
    qd_permute(order, count, qd_key(key, UINT64_MAX));
    for (int32_t i = 0; i < count; i++)
        qd_trace_state(samples, trace, order[i] % prompts, step_of(trace, order[i], count, key));
    QD_AUTOFREE int32_t *places = QD_NEW(int32_t, count);
    for (int32_t i = 0; i < count; i++)
        places[order[i]] = i;
    if (qd_refines_canvas(trace->arch))
        replay_signals(samples, model, trace, places, key);
    float *weights = QD_NEW(float, qd_sequences_rows(samples));
    for (int32_t row = 0; row < qd_sequences_rows(samples); row++)
        weights[row] = frontier.floor;
    for (int32_t i = 0; i < count; i++) {
        int32_t prompt = order[i] % prompts, step = step_of(trace, order[i], count, key);
        int32_t reach = qd_trace_reach(trace, prompt, step);
        const qd_commit *commits = qd_trace_window(trace, prompt);
        for (int32_t j = 0; j < reach; j++) {
            float wait = (float)(commits[j].step - step) / (float)trace->steps[prompt];
            if (wait >= 0)
                weights[qd_predicting_row(trace->arch, samples, i, reach - j)] +=
                    PEAK * expf(-wait / frontier.horizon) *
                    (1 - frontier.doubt * commits[j].margin);
        }
    }
    return weights;
}
