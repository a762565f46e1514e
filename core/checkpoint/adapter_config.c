#include "core/checkpoint/adapter_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"

enum { MAX_RANK = 1 << 14, MAX_PATTERNS = 4096, MATCH_STEPS = 100 * 1000 };

#define CURE "Merge it with PEFT's merge_and_unload, and upload the result."

static bool is_among(const char *word, const char *const *words) {
    while (*words && (!word || strcmp(word, *words) != 0))
        words++;
    return *words;
}

static bool check_kind(const json_t *config, qd_error *err) {
    static const char *const tasks[] = {"CAUSAL_LM", "FEATURE_EXTRACTION", NULL};
    /* The others, such as PiSSA and LoftQ, train beside base weights that they have changed. */
    static const char *const starts[] = {"gaussian", "eva", "orthogonal", "mica", "nora", NULL};
    const char *type = qd_json_string(config, "peft_type");
    const char *task = qd_json_string(config, "task_type");
    const char *start = qd_json_string(config, "init_lora_weights");
    if (!type)
        return qd_fail(err, QD_INVALID,
                       QD_ADAPTER_CONFIG " has no peft_type, and quantd merges only adapters that "
                                         "PEFT saved. Merge it with the tool that made it.");
    if (strcmp(type, "LORA") != 0)
        return qd_fail(err, QD_INVALID,
                       "The adapter's peft_type is %.60s, and quantd merges only LORA. " CURE,
                       type);
    if (task && !is_among(task, tasks))
        return qd_fail(err, QD_INVALID,
                       "The adapter's task_type is %.60s, and quantd takes only language models.",
                       task);
    return !start || is_among(start, starts) ||
           qd_fail(err, QD_INVALID,
                   "The adapter's init_lora_weights is %.60s, which quantd cannot merge: such an "
                   "adapter may belong to changed base weights. " CURE,
                   start);
}

static bool check_number(const char *key, const json_t *value, bool rank, qd_error *err) {
    double number = json_number_value(value);
    return (json_is_number(value) &&
            (!rank || (number >= 1 && number <= MAX_RANK && number == floor(number)))) ||
           (rank ? qd_fail(err, QD_INVALID, QD_ADAPTER_CONFIG "'s %s must give ranks from 1 to %d.",
                           key, MAX_RANK)
                 : qd_fail(err, QD_INVALID, QD_ADAPTER_CONFIG "'s %s must give finite numbers.",
                           key));
}

static bool check_numbers(const json_t *config, const char *key, const char *patterns_key,
                          bool rank, qd_error *err) {
    json_t *value = json_object_get(config, key), *patterns = json_object_get(config, patterns_key);
    if (value && !check_number(key, value, rank, err))
        return false;
    if (json_object_size(patterns) > MAX_PATTERNS)
        return qd_fail(err, QD_INVALID,
                       QD_ADAPTER_CONFIG "'s %s is over the limit of %d patterns. " CURE,
                       patterns_key, MAX_PATTERNS);
    const char *pattern;
    json_object_foreach (patterns, pattern, value)
        if (!check_number(patterns_key, value, rank, err))
            return false;
    return true;
}

/* PEFT adds a key for each new variant, and leaves it empty unless that is used. */
bool qd_adapter_check_config(const json_t *config, qd_error *err) {
    // clang-format off
    static const char *const known[] = {
        "peft_type", "task_type", "init_lora_weights", "r", "lora_alpha", "rank_pattern",
        "alpha_pattern", "use_rslora", "use_dora", "lora_bias", "bias", "target_modules",
        "exclude_modules", "target_parameters", "modules_to_save", "trainable_token_indices",
        "ensure_weight_tying", "modules_to_tie", "target_modules_to_tie",
        /* These add nothing to what the tensors say. */
        "layers_to_transform", "layers_pattern", "base_model_name_or_path", "revision",
        "auto_mapping", "peft_version", "inference_mode", "lora_dropout", "fan_in_fan_out",
        "merge_weights", "megatron_core", "qalora_group_size", "runtime_config", "loftq_config",
        "eva_config", "corda_config", "astra_config", "lora_ga_config", NULL};
    // clang-format on
    if (!check_kind(config, err))
        return false;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)config, key, value)
        if (qd_json_truthy(config, key) && !is_among(key, known))
            return qd_fail(err, QD_INVALID,
                           "The adapter sets %.100s, which quantd cannot merge. " CURE, key);
    return check_numbers(config, "r", "rank_pattern", true, err) &&
           check_numbers(config, "lora_alpha", "alpha_pattern", false, err);
}

/* A number for each module: that of the first pattern to match, or else `usual`. */
typedef struct {
    struct {
        pcre2_code *code;
        double value;
    } * items;
    size_t count;
    double usual;
} setting;

struct qd_lora_rules {
    const json_t *config;
    setting rank, alpha;
    pcre2_code *targets, *exclusions; /* NULL where the config has a list */
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

/* `start` and the pattern must together match a whole name. */
static bool compile(pcre2_code **code, const char *key, const char *start, const char *pattern,
                    qd_error *err) {
    QD_AUTOFREE char *whole = qd_format("%s(?:%s)$", start, pattern);
    int problem;
    PCRE2_SIZE offset;
    *code = pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &problem,
                          &offset, NULL);
    return *code || qd_fail(err, QD_INVALID,
                            QD_ADAPTER_CONFIG "'s %s has %.200s, which is no regular expression.",
                            key, pattern);
}

static bool read_setting(setting *s, const json_t *config, const char *key,
                         const char *patterns_key, qd_error *err) {
    enum { PEFT_DEFAULT = 8 }; /* of both */
    json_t *patterns = json_object_get(config, patterns_key), *value;
    s->usual = json_object_get(config, key) ? qd_json_real(config, key) : PEFT_DEFAULT;
    s->items = qd_alloc(json_object_size(patterns), sizeof *s->items);
    const char *pattern;
    json_object_foreach (patterns, pattern, value) {
        s->items[s->count].value = json_number_value(value);
        if (!compile(&s->items[s->count++].code, patterns_key, "(?:.*\\.)?", pattern, err))
            return false;
    }
    return true;
}

static bool read_selection(pcre2_code **code, const json_t *config, const char *key,
                           qd_error *err) {
    const char *pattern = qd_json_string(config, key);
    return !pattern || compile(code, key, "", pattern, err);
}

qd_lora_rules *qd_lora_rules_new(const json_t *config, qd_error *err) {
    qd_lora_rules *rules = QD_NEW(qd_lora_rules, 1);
    *rules = (qd_lora_rules){config, .match = pcre2_match_data_create(1, NULL),
                             .limits = pcre2_match_context_create(NULL)};
    pcre2_set_match_limit(rules->limits, MATCH_STEPS);
    if (qd_adapter_check_config(config, err) &&
        read_setting(&rules->rank, config, "r", "rank_pattern", err) &&
        read_setting(&rules->alpha, config, "lora_alpha", "alpha_pattern", err) &&
        read_selection(&rules->targets, config, "target_modules", err) &&
        read_selection(&rules->exclusions, config, "exclude_modules", err))
        return rules;
    qd_lora_rules_free(rules);
    return NULL;
}

static void free_setting(setting *s) {
    for (size_t i = 0; i < s->count; i++)
        pcre2_code_free(s->items[i].code);
    free(s->items);
}

void qd_lora_rules_free(qd_lora_rules *rules) {
    if (!rules)
        return;
    free_setting(&rules->rank);
    free_setting(&rules->alpha);
    pcre2_code_free(rules->targets);
    pcre2_code_free(rules->exclusions);
    pcre2_match_data_free(rules->match);
    pcre2_match_context_free(rules->limits);
    free(rules);
}

static bool matches(const qd_lora_rules *rules, const pcre2_code *code, const char *module) {
    return pcre2_match(code, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, rules->match,
                       rules->limits) >= 0;
}

static double value_for(const qd_lora_rules *rules, const setting *s, const char *module) {
    for (size_t i = 0; i < s->count; i++)
        if (matches(rules, s->items[i].code, module))
            return s->items[i].value;
    return s->usual;
}

int64_t qd_lora_rank(const qd_lora_rules *rules, const char *module) {
    return (int64_t)value_for(rules, &rules->rank, module);
}

float qd_lora_scale(const qd_lora_rules *rules, const char *module) {
    double rank = value_for(rules, &rules->rank, module);
    return (float)(value_for(rules, &rules->alpha, module) /
                   (qd_json_flag(rules->config, "use_rslora") ? sqrt(rank) : rank));
}

bool qd_lora_lists(const json_t *config, const char *key, const char *name) {
    size_t i, size = strlen(name);
    json_t *item;
    json_array_foreach (json_object_get(config, key), i, item) {
        size_t tail = json_string_length(item);
        if (tail && tail <= size && strcmp(name + size - tail, json_string_value(item)) == 0 &&
            (tail == size || name[size - tail - 1] == '.'))
            return true;
    }
    return false;
}

bool qd_lora_targets(const qd_lora_rules *rules, const char *module) {
    const json_t *config = rules->config;
    if (rules->exclusions ? matches(rules, rules->exclusions, module)
                          : qd_lora_lists(config, "exclude_modules", module))
        return false;
    /* Without targets, PEFT has its own for the family. */
    if (!qd_json_truthy(config, "target_modules") ||
        qd_json_is(config, "target_modules", "all-linear"))
        return true;
    return rules->targets ? matches(rules, rules->targets, module)
                          : qd_lora_lists(config, "target_modules", module);
}
