#include "core/plan/settings.h"

#include <assert.h>
#include <string.h>

#include "core/plan/option_table.h"
#include "kernels/math/random.h"

qd_format_kind qd_artifact_format_of(const qd_job_options *options) {
    for (qd_format_kind format = 0; options->format && format < QD_FORMATS; format++)
        if (strcmp(options->format, qd_format_names[format]) == 0)
            return format;
    assert(!options->format);
    return QD_COMPRESSED_TENSORS;
}

qd_scheme qd_scheme_of(const qd_job_options *options, qd_type type) {
    assert(options->scheme);
    qd_scheme scheme = {.experts_only = options->targets == QD_EXPERTS_ONLY,
                        .always_on_bits = options->always_on_bits};
    qd_format_set_grids(&scheme, qd_artifact_format_of(options),
                        (qd_scheme_choice){.name = options->scheme,
                                           .group = options->group_size,
                                           .symmetric = options->symmetric,
                                           .type = type});
    return scheme;
}

json_t *qd_scheme_key(const qd_job_options *options) {
    return json_pack("[s s? i b i i]", options->scheme, options->format, options->group_size,
                     options->symmetric, options->targets, options->always_on_bits);
}

qd_recipe qd_recipe_of(const qd_job_options *options, qd_type type) {
    return (qd_recipe){
        .scheme = qd_scheme_of(options, type),
        .transform = options->transform,
        .centred = options->centred,
        .block_input = options->block_input,
        .training =
            {
                .epochs = options->calibration.epochs,
                .batch = options->calibration.batch,
                .rate = (float)options->calibration.learning_rate,
                .clip_rate = (float)options->calibration.clip_learning_rate,
                .final_rate = (float)options->calibration.final_learning_rate,
                .decay = (float)options->calibration.weight_decay,
                .smoothing = (float)options->calibration.smoothing,
                .clip_start = (float)options->calibration.clip_start,
            },
        .rounding =
            {
                .gptq = options->rounding == QD_GPTQ_ROUNDING,
                .clip_search = options->clip_search,
                .sequential = options->sequential,
                .by_share = options->by_share,
                .damping = (float)options->damping,
                .aggregation = options->aggregation,
                .correction = options->correction,
            },
        .seed = (uint64_t)options->seed,
    };
}

qd_decoding qd_decoding_of(const qd_job_options *options, const qd_text_options *section) {
    bool probing = section == &options->probe.text, generating = section == &options->generation;
    assert(probing || generating || section == &options->evaluation.text);
    return (qd_decoding){
        .policy = probing ? QD_RANDOM : section->policy,
        .window = section->window,
        .steps = section->steps,
        .block_length = section->block_length,
        .temperature = (float)options->temperature,
        .top_p = generating ? (float)options->top_p : 1,
        .top_k = options->top_k,
        .order_temperature = (float)options->order_temperature,
        .key = qd_key((uint64_t)options->seed, probing ? QD_SEED_PROBE : QD_SEED_DECODING),
    };
}

qd_probing qd_probing_of(const qd_job_options *options) {
    return (qd_probing){
        .decoding = qd_decoding_of(options, &options->probe.text),
        .schedule = options->probe.schedule,
        .schedule_floor = options->probe.schedule_floor,
        .reliability = options->probe.reliability,
        .terms = options->probe.terms,
        .balance = options->probe.balance,
    };
}

qd_policy qd_usual_policy(const qd_family *family) {
    return (qd_policy)qd_option_value(qd_option_named("policy"), family->policy);
}
