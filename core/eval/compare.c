#include "core/eval/compare.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/statistics.h"

static const struct measure {
    const char *name, *part, *values;
} measures[] = {
    {"flips", "flips", "per_sequence"},
    {"commit_kl", "flips", "commit_kl_per_sequence"},
    {"accuracy", "accuracy", "per_sequence"},
    {"log_perplexity", "perplexity", "nats_per_sample"},
    {"kl", "perplexity", "kl_per_sample"},
    {"tokens_per_step", "tokens_per_step", "per_sequence"},
};

bool qd_comparable(const json_t *first, const json_t *second) {
    return json_equal(json_object_get(first, "conditions"), json_object_get(second, "conditions"));
}

static json_t *difference_of(const json_t *baseline, const json_t *other) {
    size_t count = json_array_size(baseline);
    QD_AUTOFREE double *before = qd_json_doubles(baseline);
    QD_AUTOFREE double *changes = qd_json_doubles(other);
    double value = qd_mean(changes, count);
    for (size_t i = 0; i < count; i++)
        changes[i] -= before[i];
    qd_bounds bounds = qd_interval(changes, count);
    return json_pack("{s:I, s:o, s:o, s:o, s:[oo], s:b}", "count", (json_int_t)count, "baseline",
                     qd_json_number(qd_mean(before, count)), "value", qd_json_number(value),
                     "difference", qd_json_number(qd_mean(changes, count)), "interval",
                     qd_json_number(bounds.low), qd_json_number(bounds.high), "within_noise",
                     !(bounds.low > 0 || bounds.high < 0));
}

/* For the kinds of built-in text and the tasks, which are not among the conditions. Each has a hash
 * of its own. */
static void add_entries(json_t *differences, const char *part, const char *values,
                        const json_t *baseline, const json_t *other) {
    size_t i;
    const json_t *first;
    json_array_foreach (baseline, i, first) {
        const json_t *second = qd_json_find(other, "sha256", qd_json_string(first, "sha256"));
        QD_AUTOFREE char *name = qd_format("%s.%s", part, qd_json_string(first, "name"));
        if (second)
            json_object_set_new(
                differences, name,
                difference_of(json_object_get(first, values), json_object_get(second, values)));
    }
}

static const json_t *tasks_of(const json_t *diagnostics) {
    return json_object_get(json_object_get(diagnostics, "tasks"), "corpora");
}

json_t *qd_paired_differences(const json_t *baseline, const json_t *other) {
    json_t *differences = json_object();
    for (const struct measure *m = measures; m < measures + QD_COUNT(measures); m++) {
        json_t *first = json_object_get(json_object_get(baseline, m->part), m->values);
        json_t *second = json_object_get(json_object_get(other, m->part), m->values);
        if (first && json_array_size(first) == json_array_size(second))
            json_object_set_new(differences, m->name, difference_of(first, second));
    }
    add_entries(differences, "domains", "kl_per_sample", json_object_get(baseline, "domains"),
                json_object_get(other, "domains"));
    add_entries(differences, "tasks", "per_sequence", tasks_of(baseline), tasks_of(other));
    return differences;
}
