#include "server/client/summary.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/domains.h"
#include "core/export/card.h"
#include "server/client/download.h"
#include "server/client/screen.h"

static const struct {
    const char *label, *part, *value, *count, *teacher;
} measures[] = {
    {"perplexity", "perplexity", "quantized", "tokens", "teacher"},
    {"KL", "perplexity", "kl", "tokens"},
    {"flips per sequence", "flips", "mean", "sequences"},
    {"KL at commits", "flips", "commit_kl", "commits"},
    {"accuracy", "accuracy", "quantized", "answers", "teacher"},
    {"mean task accuracy", "tasks", "quantized", "answers", "teacher"},
    {"tokens per step", "tokens_per_step", "quantized", "sequences", "teacher"},
};

static const char *text_of(const json_t *object, const char *key) {
    const char *text = qd_json_string(object, key);
    return text ? text : "?";
}

static char *figure(const json_t *part, const char *key) {
    const json_t *value = key ? json_object_get(part, key) : NULL;
    return json_is_number(value) ? qd_format("%.4g", json_number_value(value)) : qd_format("-");
}

static const char row[] = "%-20s %10s %10s %15s   %s";

static void print_domain(const json_t *domain) {
    QD_AUTOFREE char *label = qd_format("KL on %s", text_of(domain, "name"));
    QD_AUTOFREE char *own = figure(domain, "kl");
    QD_AUTOFREE char *plain = figure(domain, "reference_kl");
    QD_AUTOFREE char *count = qd_format("%lld built-in tokens", qd_json_integer(domain, "tokens"));
    qd_screen_line(stdout, row, label, own, "-", plain, count);
}

static void print_task(const json_t *task) {
    QD_AUTOFREE char *own = figure(task, "quantized");
    QD_AUTOFREE char *teacher = figure(task, "teacher");
    QD_AUTOFREE char *count =
        qd_format("%lld answers of %s", qd_json_integer(task, "answers"), text_of(task, "name"));
    qd_screen_line(stdout, row, "accuracy", own, teacher, "-", count);
}

static void print_measures(const json_t *diagnostics) {
    const json_t *domains = json_object_get(diagnostics, "domains"), *domain;
    const json_t *worst = qd_worst_domain(domains);
    if (!worst && !json_object_get(diagnostics, "conditions")) {
        qd_screen_line(stdout, "It was not evaluated.");
        return;
    }
    if (worst) {
        QD_AUTOFREE char *kl = figure(worst, "kl");
        qd_screen_line(stdout, "Its worst kind of text is %s, with a KL of %s.",
                       text_of(worst, "name"), kl);
    }
    qd_screen_line(stdout, row, "", "quantized", "original", "plain rounding", "measured on");
    size_t i;
    json_array_foreach (domains, i, domain)
        print_domain(domain);
    const json_t *task;
    json_array_foreach (json_object_get(json_object_get(diagnostics, "tasks"), "corpora"), i, task)
        print_task(task);
    for (i = 0; i < QD_COUNT(measures); i++) {
        const json_t *part = json_object_get(diagnostics, measures[i].part);
        if (!part)
            continue;
        const json_t *reference =
            json_object_get(json_object_get(diagnostics, "reference"), measures[i].part);
        QD_AUTOFREE char *own = figure(part, measures[i].value);
        QD_AUTOFREE char *teacher = figure(part, measures[i].teacher);
        QD_AUTOFREE char *plain = figure(reference, measures[i].value);
        QD_AUTOFREE char *count =
            qd_format("%lld %s", qd_json_integer(part, measures[i].count), measures[i].count);
        qd_screen_line(stdout, row, measures[i].label, own, teacher, plain, count);
    }
}

void qd_summary_print(const json_t *outcome) {
    const json_t *job = json_object_get(outcome, "job"), *gate;
    const json_t *diagnostics = json_object_get(outcome, "diagnostics");
    qd_screen_line(stdout, "%s: %s by %s, as %s, %.1f MB, %.2f bits per weight",
                   text_of(outcome, "out"), text_of(job, "scheme"), text_of(job, "method"),
                   text_of(job, "format"), (double)qd_json_integer(outcome, "bytes") / 1e6,
                   qd_json_real(outcome, "bits_per_weight"));
    print_measures(diagnostics);
    QD_AUTOFREE char *mix = qd_mix_of_types(diagnostics);
    if (mix)
        qd_screen_line(stdout, "By their bytes, its matrices are %s.", mix);
    size_t i;
    json_array_foreach (json_object_get(diagnostics, "gates"), i, gate) {
        QD_AUTOFREE char *value = figure(gate, "value");
        const json_t *passed = json_object_get(gate, "passed");
        const char *verdict = json_is_true(passed)    ? "passed"
                              : json_is_false(passed) ? "MISSED"
                                                      : "NOT CHECKED";
        qd_screen_line(stdout, "Gate %s %s: %s, with a limit of %g", text_of(gate, "gate"), verdict,
                       value, qd_json_real(gate, "limit"));
    }
    qd_screen_line(stdout, "The figures are in %s/" QD_DIAGNOSTICS_FILE, text_of(outcome, "out"));
    if (json_object_get(outcome, "full_diagnostics"))
        qd_screen_line(stdout, "All the diagnostics, with text from the corpus, are at %s",
                       text_of(outcome, "full_diagnostics"));
}

void qd_summary_print_json(const json_t *outcome) {
    qd_screen_clear();
    json_dumpf(outcome, stdout, JSON_ENSURE_ASCII); /* which cannot steer a terminal */
    putchar('\n');
}
