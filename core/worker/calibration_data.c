#include "core/worker/calibration_data.h"

#include <stdlib.h>

#include "core/worker/mixing.h"
#include "core/worker/run_probe.h"

static bool weigh_tokens(qd_quantizing *q) {
    const qd_job_options *options = &q->w->options;
    if (options->weighting == QD_UNIFORM_WEIGHTING)
        return true;
    json_auto_t *window = json_array();
    if (options->weighting == QD_PRIOR_WEIGHTING) {
        json_t *prior = qd_worker_prior(q->w, &q->source->weights);
        if (!prior)
            return false;
        json_array_extend(window, json_object_get(prior, "weights"));
    } else {
        for (int32_t i = options->probe.text.window; i > 0; i--)
            json_array_append_new(window, json_integer(1));
    }
    q->token_weights =
        qd_prior_lay(window, (float)options->probe.floor, &q->samples, &q->source->weights.arch);
    return true;
}

bool qd_quantize_collect_samples(qd_quantizing *q) {
    const qd_job_options *options = &q->w->options;
    if (!qd_recipe_needs_text(&q->recipe))
        return true;
    const qd_weights *teacher = &q->source->weights;
    if (options->states == QD_TEXT_STATES) {
        qd_gaps gaps = {0};
        bool ok = qd_worker_mix_samples(q->w, &q->samples, &gaps, &teacher->arch) &&
                  qd_worker_finish_samples(q->w, &q->samples, gaps, teacher);
        free(gaps.items);
        return ok && weigh_tokens(q);
    }
    q->token_weights = qd_worker_decode_states(q->w, &q->samples, teacher);
    if (!q->token_weights || options->weighting == QD_FRONTIER_WEIGHTING)
        return q->token_weights;
    free(q->token_weights);
    q->token_weights = NULL;
    return weigh_tokens(q);
}
