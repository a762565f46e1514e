#include "core/job/settings.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/format.h"
#include "core/job/options.h"
#include "kernels/math/random.h"

int32_t qd_setting(const json_t *options, const char *section, const char *key) {
    QD_AUTOFREE char *path = qd_format("%s%s", section, key);
    return (int32_t)qd_json_integer(options, path);
}

static float real(const json_t *options, const char *path) {
    return (float)qd_json_real(options, path);
}

static uint64_t seed_of(const json_t *options) {
    return (uint64_t)qd_json_integer(options, "seed");
}

json_t *qd_grid_options(const json_t *options) {
    static const char *const paths[] = {"scheme",  "group_size",     "symmetric",
                                        "targets", "always_on_bits", "format"};
    json_t *grid = json_object();
    for (size_t i = 0; i < QD_COUNT(paths); i++)
        json_object_set(grid, paths[i], json_object_get(options, paths[i]));
    return grid;
}

static qd_scheme scheme_of(const json_t *all, qd_type type) {
    json_auto_t *options = qd_grid_options(all);
    qd_scheme scheme = {.experts_only = qd_json_is(options, "targets", "experts"),
                        .always_on_bits = qd_setting(options, "", "always_on_bits")};
    qd_format_set_grids(&scheme, (qd_format_kind)qd_option_choice(options, "format"),
                        (qd_scheme_choice){qd_json_string(options, "scheme"),
                                           qd_setting(options, "", "group_size"),
                                           qd_json_flag(options, "symmetric"), type});
    return scheme;
}

qd_recipe qd_recipe_of(const json_t *options, qd_type type) {
    return (qd_recipe){
        .scheme = scheme_of(options, type),
        .transform = (qd_transform_kind)qd_option_choice(options, "transform"),
        .centred = qd_json_flag(options, "centred"),
        .block_input = (qd_block_input)qd_option_choice(options, "block_input"),
        .training =
            {
                .epochs = qd_setting(options, "calibration.", "epochs"),
                .batch = qd_setting(options, "calibration.", "batch"),
                .rate = real(options, "calibration.learning_rate"),
                .clip_rate = real(options, "calibration.clip_learning_rate"),
                .final_rate = real(options, "calibration.final_learning_rate"),
                .decay = real(options, "calibration.weight_decay"),
                .smoothing = real(options, "calibration.smoothing"),
                .clip_start = real(options, "calibration.clip_start"),
            },
        .rounding =
            {
                .gptq = qd_json_is(options, "rounding", "gptq"),
                .clip_search = qd_json_flag(options, "clip_search"),
                .sequential = qd_json_flag(options, "sequential"),
                .by_share = qd_json_flag(options, "by_share"),
                .damping = real(options, "damping"),
                .aggregation = (qd_aggregation)qd_option_choice(options, "aggregation"),
                .correction = (qd_correction)qd_option_choice(options, "correction"),
            },
        .seed = seed_of(options),
    };
}

qd_decoding qd_decoding_of(const json_t *options, const char *section) {
    bool probing = strcmp(section, "probe.") == 0;
    QD_AUTOFREE char *policy = qd_format("%spolicy", section);
    return (qd_decoding){
        .policy = probing ? QD_RANDOM : (qd_policy)qd_option_choice(options, policy),
        .window = qd_setting(options, section, "window"),
        .steps = qd_setting(options, section, "steps"),
        .block_length = qd_setting(options, section, "block_length"),
        .temperature = real(options, "temperature"),
        .top_p = *section ? 1 : real(options, "top_p"),
        .top_k = qd_setting(options, "", "top_k"),
        .order_temperature = real(options, "order_temperature"),
        .key = qd_key(seed_of(options), probing ? QD_SEED_PROBE : QD_SEED_DECODING),
    };
}

qd_probing qd_probing_of(const json_t *options) {
    return (qd_probing){
        .decoding = qd_decoding_of(options, "probe."),
        .schedule = (qd_schedule)qd_option_choice(options, "probe.schedule"),
        .schedule_floor = qd_json_real(options, "probe.schedule_floor"),
        .reliability = (qd_reliability)qd_option_choice(options, "probe.reliability"),
        .terms = (qd_terms)qd_option_choice(options, "probe.terms"),
        .balance = qd_json_real(options, "probe.balance"),
    };
}
