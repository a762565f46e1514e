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

float *qd_frontier_states(qd_sequences *samples, const qd_trace *trace, int32_t count,
                          qd_frontier frontier, uint64_t key) {
    int32_t prompts = trace->prompts->count;
    /* Shuffled, so that samples which are held back from the end are like the rest. */
    QD_AUTOFREE int32_t *order = QD_NEW(int32_t, count);
    qd_permute(order, count, qd_key(key, UINT64_MAX));
    for (int32_t i = 0; i < count; i++)
        qd_trace_state(samples, trace, order[i] % prompts, step_of(trace, order[i], count, key));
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
