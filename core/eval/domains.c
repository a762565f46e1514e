#include "core/eval/domains.h"

#include <math.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/perplexity.h"
#include "core/eval/statistics.h"

/* An interval needs several samples, so few tokens are spread over short ones. */
enum { FEWEST_SAMPLES = 6, SHORTEST_SAMPLE = 32 };

static int32_t most_passages(const qd_builtin *text) {
    int32_t most = 0;
    for (int32_t k = 0; k < text->count; k++)
        most = QD_MAX(most, text->kinds[k].count);
    return most;
}

/* Takes the end of a passage, since every conversation may open with the same system prompt. */
static void add_end(qd_sequences *samples, const qd_tokens *passage, int32_t most,
                    int32_t first_token) {
    int32_t length = QD_MIN((int32_t)passage->count, most);
    qd_sequences_add_copy(samples, passage->ids + passage->count - length, length);
    if (passage->ids[0] == first_token)
        samples->tokens[samples->starts[samples->count - 1]] = first_token;
}

qd_domains qd_domains_of(const qd_builtin *text, qd_domain_sizes sizes) {
    /* A causal model's output at its first position is unlike all others, and can be far more
     * fragile. In a short sample it would outweigh the rest, so it is left out. */
    qd_domains domains = {.names = json_array(), .lead = sizes.causal ? 2 : 1};
    int32_t wanted = QD_MIN(QD_MAX(sizes.tokens / SHORTEST_SAMPLE, FEWEST_SAMPLES), sizes.tokens);
    for (int32_t i = 0; i < most_passages(text); i++)
        for (const qd_text_kind *kind = text->kinds; kind < text->kinds + text->count; kind++) {
            int32_t count = QD_MIN(kind->count, wanted);
            if (i >= count)
                continue;
            int32_t length = domains.lead + (sizes.tokens + i) / count;
            add_end(&domains.samples, &kind->passages[i].tokens, QD_MIN(length, sizes.context),
                    sizes.first_token);
            json_array_append_new(domains.names, json_string(kind->name));
        }
    return domains;
}

void qd_domains_free(qd_domains *domains) {
    qd_sequences_free(&domains->samples);
    json_decref(domains->names);
    *domains = (qd_domains){0};
}

void qd_domain_prompts(qd_sequences *prompts, const qd_builtin *text, int32_t count,
                       int32_t length) {
    for (int32_t i = 0; i < most_passages(text); i++)
        for (const qd_text_kind *kind = text->kinds; kind < text->kinds + text->count; kind++)
            if (i < kind->count && prompts->count < count)
                qd_sequences_add_copy(prompts, kind->passages[i].tokens.ids,
                                      QD_MIN((int32_t)kind->passages[i].tokens.count, length));
}

static json_t *entry_of(const qd_domains *domains, json_t *name, const json_t *report) {
    QD_AUTOFREE double *kl = qd_json_doubles(json_object_get(report, "kl_per_sample"));
    const qd_sequences *all = &domains->samples;
    qd_sequences own = {0};
    for (int32_t i = 0; i < all->count; i++) {
        if (!json_equal(json_array_get(domains->names, (size_t)i), name))
            continue;
        kl[own.count] = kl[i];
        qd_sequences_add_copy(&own, all->tokens + all->starts[i], qd_sequence_length(all, i));
    }
    size_t count = (size_t)own.count;
    json_t *entry = json_pack("{s:O, s:I, s:o, s:o, s:o, s:s}", "name", name, "tokens",
                              (json_int_t)qd_scored_tokens(&own, domains->lead), "kl",
                              qd_json_number(qd_mean(kl, count)), "kl_interval",
                              qd_interval_json(kl, count), "kl_per_sample",
                              qd_json_numbers(kl, count), "sha256", qd_sequences_digest(&own).hex);
    qd_sequences_free(&own);
    return entry;
}

json_t *qd_domains_part(const qd_domains *domains, const json_t *report) {
    json_t *part = json_array(), *name;
    size_t i;
    json_array_foreach (domains->names, i, name)
        if (!qd_json_find(part, "name", json_string_value(name)))
            json_array_append_new(part, entry_of(domains, name, report));
    return part;
}

static double badness(const json_t *entry) {
    const json_t *kl = json_object_get(entry, "kl");
    return json_is_number(kl) ? json_number_value(kl) : INFINITY;
}

const json_t *qd_worst_domain(const json_t *part) {
    const json_t *worst = NULL, *entry;
    size_t i;
    json_array_foreach (part, i, entry)
        if (!worst || badness(entry) > badness(worst))
            worst = entry;
    return worst;
}
