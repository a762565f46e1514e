/* A job's options, typed. option_table.c says what each means and which jobs take it.
 *
 * An option that is absent is NULL, 0 or false, or for a choice what its row says. Where that could
 * also be its value, ask qd_job_options_has. Only the functions of options.h write the fields. */
#pragma once

#include <string.h>

#include "core/plan/effort.h"
#include "core/quant/prior.h"
#include "core/quant/recipe.h"

/* Bits, so that a row of the table can name several. */
typedef enum {
    QD_QUANTIZE = 1 << 0,
    QD_PROBE = 1 << 1,
    QD_EVALUATE = 1 << 2,
    QD_GENERATE = 1 << 3,
    QD_IMPORT = 1 << 4,
    QD_PUBLISH = 1 << 5,
} qd_job_type;

enum { QD_MOST_TASKS = 32 };

#define QD_TASK_ROLE "evaluation_task_%zu" /* by its place in evaluation.tasks */

/* Whether only an evaluation reads the input. */
static inline bool qd_is_evaluation_role(const char *role) {
    return strstr(role, "evaluation_") == role;
}

#define QD_MIXED_SCHEME "mixed" /* that of a job with target_bytes */

typedef enum { QD_IMPORT_CHECKPOINT, QD_IMPORT_CORPUS } qd_import_kind;
typedef enum { QD_ALL_LINEARS, QD_EXPERTS_ONLY } qd_targets_choice;
typedef enum { QD_TEXT_STATES, QD_DECODING_STATES } qd_states_choice;
typedef enum { QD_NEAREST_ROUNDING, QD_GPTQ_ROUNDING } qd_rounding_choice;
typedef enum {
    QD_UNIFORM_WEIGHTING,
    QD_PRIOR_WEIGHTING,
    QD_WINDOW_WEIGHTING,
    QD_FRONTIER_WEIGHTING,
} qd_weighting;

/* How much text a section works on, and how it decodes. No section has all of these. */
typedef struct {
    const char *prefix; /* of their paths: "probe.", or "" at the top */
    int32_t samples, length, prompt_length;
    int32_t window, steps, block_length;
    qd_policy policy;
    double threshold;
} qd_text_options;

typedef struct {
    /* The same values, keyed by paths such as "probe.window", with true or false for a section.
     * It owns the strings and lists below, and is what gets stored and hashed. */
    json_t *json;

    qd_job_type type;
    const char *checkpoint, *adapter, *family, *corpus, *artifact, *model, *name;
    int64_t seed;
    qd_effort effort;
    bool exact;
    int32_t devices;
    int64_t memory_limit;

    const json_t *labels;
    int32_t priority;
    const char *webhook, *destination;
    bool publish_missed_gates;

    const char *source, *sha256, *corpus_format, *field;
    qd_import_kind kind;

    const char *method, *scheme, *format;
    int32_t group_size, always_on_bits, tensor_parallel;
    int64_t target_bytes, split_bytes;
    const json_t *overrides;
    const char *model_name;
    bool symmetric;
    qd_targets_choice targets;

    qd_states_choice states;
    qd_weighting weighting;
    qd_transform_kind transform;
    qd_channel_scaling scaling;
    qd_block_input block_input;
    qd_rounding_choice rounding;
    qd_correction correction;
    qd_aggregation aggregation;
    bool centred, clip_search, sequential, by_share;
    double mix_in, damping, shrinkage, router_sharpness;
    const char *prior;

    struct {
        bool enabled;
        qd_text_options text;
        double generated;
        int32_t epochs, batch;
        double learning_rate, clip_learning_rate, final_learning_rate, weight_decay;
        double smoothing, clip_start;
        bool relative;
    } calibration;

    struct {
        bool enabled;
        qd_text_options text;
        qd_schedule schedule;
        qd_reliability reliability;
        qd_terms terms;
        double schedule_floor, balance, floor, horizon, doubt;
    } probe;

    struct {
        bool enabled;
        qd_text_options text;
        const char *corpus;
        const json_t *tasks;
        int32_t task_rows, choice_draws;
        int32_t domain_tokens, draws, trajectories;
        bool own_text, reference;
    } evaluation;

    struct {
        bool enabled;
        double flips, commit_kl, kl, worst_kl, perplexity, perplexity_ratio;
        double accuracy, accuracy_drop, mean_task_drop, worst_task_drop;
    } gates;

    const json_t *prompts, *messages;
    qd_text_options generation;
    double temperature, top_p, order_temperature;
    int32_t top_k;
} qd_job_options;
