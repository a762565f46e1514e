#include "core/plan/settings.h"

#include <assert.h>

#include "core/export/gguf.h"
#include "kernels/math/random.h"

const qd_artifact_format *qd_artifact_format_of(const qd_job_options *options) {
    return options->format ? qd_artifact_format_named(options->format) : qd_artifact_formats[0];
}

bool qd_has_budget(const qd_job_options *options) {
    return options->target_bytes || qd_gguf_preset_is_budget(qd_gguf_preset_named(options->scheme));
}

qd_scheme qd_scheme_of(const qd_job_options *options, qd_type type) {
    assert(options->scheme);
    const qd_gguf_preset *preset = qd_gguf_preset_named(options->scheme);
    bool has_grid = preset ? qd_gguf_preset_quantizes(preset) && !qd_gguf_preset_is_budget(preset)
                           : strcmp(options->scheme, QD_MIXED_SCHEME) != 0;
    qd_scheme_request request = {.name = preset ? preset->type : options->scheme,
                                 .group = options->group_size,
                                 .symmetric = options->symmetric,
                                 .source_type = type};
    qd_scheme scheme =
        has_grid ? qd_adapted_scheme(qd_artifact_format_of(options), request) : (qd_scheme){0};
    scheme.experts_only = options->targets == QD_EXPERTS_ONLY;
    scheme.shared_expert_bits = has_grid ? options->always_on_bits : 0;
    return scheme;
}

bool qd_group_fits(const qd_job_options *options, const qd_tensor_spec *spec, int32_t group) {
    int32_t shares = spec->split == QD_SPLIT_COLS ? QD_MAX(options->tensor_parallel, 1) : 1;
    return !group || spec->shape.cols % ((int64_t)shares * group) == 0;
}

int32_t qd_largest_group(const qd_job_options *options, const qd_tensor_spec *spec) {
    for (int32_t group = QD_LARGEST_GROUP; group >= QD_SMALLEST_GROUP; group /= 2)
        if (qd_group_fits(options, spec, group))
            return group;
    return 0;
}

qd_recipe qd_recipe_of(const qd_job_options *options, const qd_assignment *assignment) {
    return (qd_recipe){
        .assignment = assignment,
        .transform = options->transform,
        .scaling = options->scaling,
        .centred = options->centred,
        .tiles_heads = qd_artifact_format_of(options)->ggml_types,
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
                .relative = options->calibration.relative,
            },
        .rounding =
            {
                .gptq = options->rounding == QD_GPTQ_ROUNDING,
                .clip_search = options->clip_search,
                .sequential = options->sequential,
                .by_share = options->by_share,
                .damping = (float)options->damping,
                .shrinkage = (float)options->shrinkage,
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
        .policy = section->policy,
        .window = section->window,
        .steps = section->steps,
        .block_length = section->block_length,
        .threshold = (float)section->threshold,
        .temperature = (float)options->temperature,
        .top_p = generating ? (float)options->top_p : 1,
        .top_k = options->top_k,
        .order_temperature = (float)options->order_temperature,
        .key = qd_key((uint64_t)options->seed, probing ? QD_SEED_PROBE : QD_SEED_DECODING),
    };
}

qd_probing qd_probing_of(const qd_job_options *options) {
    qd_decoding decoding = qd_decoding_of(options, &options->probe.text);
    decoding.policy = QD_RANDOM;
    return (qd_probing){
        .decoding = decoding,
        .schedule = options->probe.schedule,
        .schedule_floor = options->probe.schedule_floor,
        .reliability = options->probe.reliability,
        .terms = options->probe.terms,
        .balance = options->probe.balance,
    };
}
