#include "core/export/card.h"

#include <stdio.h>
#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/domains.h"
#include "core/eval/layers.h"
#include "core/export/format.h"
#include "core/export/front_matter.h"

/* Copies the header's `license` keys, each with the list or text that continues it. */
static void write_licence(FILE *card, const char *source) {
    for (qd_front_entry e = {0}; source && qd_next_front_entry(&e, qd_view_of(source));)
        if (qd_view_starts(e.key, QD_VIEW("license"))) {
            qd_text lines = {0};
            qd_text_add_replacing(&lines, e.lines, QD_VIEW("\r"), QD_VIEW(""));
            fprintf(card, "%.*s\n", (int)lines.size, lines.bytes);
            free(lines.bytes);
        }
}

bool qd_gates_all_met(const json_t *gates) {
    for (size_t i = 0; i < json_array_size(gates); i++)
        if (!qd_json_flag(json_array_get(gates, i), "passed"))
            return false;
    return true;
}

static void write_gates(FILE *card, const json_t *gates) {
    if (qd_gates_all_met(gates))
        return;
    fputs("**This artifact did not meet the quality gates that its job set.**\n\n"
          "| Gate | Limit | Measured | Verdict |\n|---|---|---|---|\n",
          card);
    size_t i;
    json_t *gate;
    json_array_foreach (gates, i, gate) {
        json_t *passed = json_object_get(gate, "passed");
        fprintf(card, "| `%s` | %g | ", qd_json_string(gate, "gate"), qd_json_real(gate, "limit"));
        if (json_is_number(json_object_get(gate, "value")))
            fprintf(card, "%g ", qd_json_real(gate, "value"));
        fprintf(card, "| %s |\n",
                json_is_true(passed)    ? "met"
                : json_is_false(passed) ? "missed"
                                        : "not checked");
    }
    fputc('\n', card);
}

static const qd_artifact_format *format_of(const json_t *manifest) {
    return qd_artifact_format_named(qd_json_string(manifest, "format"));
}

static void write_carried(FILE *card, const json_t *manifest) {
    size_t count = json_array_size(json_object_get(manifest, "carried"));
    bool whole = format_of(manifest)->keeps_shards;
    if (json_object_get(manifest, "wrapper"))
        fprintf(card, "\nOnly the text model was quantized and evaluated. Its towers %s.\n",
                whole ? "are unchanged" : "are not in the GGUF file, which reads no images");
    if (!count || json_object_get(manifest, "wrapper"))
        return;
    fprintf(card,
            "\nThe model's forward pass does not use %zu of the source's tensors, which "
            "`quantd.json` lists as `carried`. They are left out of %s, and lie unchanged in "
            "safetensors files of their own.\n",
            count, whole ? "the index" : "the model's file");
}

static double total_of(const json_t *linears, const char *key) {
    double total = 0;
    for (size_t i = 0; i < json_array_size(linears); i++)
        total += qd_linear_total(json_array_get(linears, i), key);
    return total;
}

static void write_kl(FILE *card, const json_t *kl) {
    if (json_is_number(kl))
        fprintf(card, "%.3g", json_number_value(kl));
    else if (kl)
        fputs("not finite", card);
}

static void write_worst(FILE *card, const json_t *domains) {
    const json_t *worst = qd_worst_domain(domains);
    if (!worst)
        return;
    fprintf(card, "**Its worst kind of text is %s, where its KL from the original is ",
            qd_json_string(worst, "name"));
    write_kl(card, json_object_get(worst, "kl"));
    fputs(".** [Diagnostics](#diagnostics) has every kind.\n\n", card);
}

static void write_domains(FILE *card, const json_t *domains) {
    if (domains)
        fputs("\nKL from the original, in nats per token, on model-written text that is built into "
              "quantd and never calibrated on:\n\n"
              "| Kind of text | Tokens | KL | With plain rounding |\n|---|---|---|---|\n",
              card);
    size_t i;
    const json_t *domain;
    json_array_foreach (domains, i, domain) {
        fprintf(card, "| %s | %lld | ", qd_json_string(domain, "name"),
                qd_json_integer(domain, "tokens"));
        write_kl(card, json_object_get(domain, "kl"));
        fputs(" | ", card);
        write_kl(card, json_object_get(domain, "reference_kl"));
        fputs(" |\n", card);
    }
}

static void write_diagnostics(FILE *card, const json_t *diagnostics) {
    fputs("\n## Diagnostics\n\nAn evaluation's full figures are served beside these files: "
          "`GET /v1/jobs/ID/diagnostics`.\n",
          card);
    write_domains(card, json_object_get(diagnostics, "domains"));
    const json_t *layers = json_object_get(diagnostics, "layers");
    const char *header =
        "\nOn the calibration text:\n\n| First layer | Loss before training | After | "
        "GPTQ's error over the signal |\n|---|---|---|---|\n";
    size_t i;
    json_t *block;
    json_array_foreach (layers, i, block) {
        json_t *loss = json_object_get(block, "loss"), *linears = json_object_get(block, "linears");
        if (!loss && !linears)
            continue;
        fprintf(card, "%s| %lld | ", header, qd_json_integer(block, "layer"));
        header = "";
        if (loss)
            fprintf(card, "%.3g | %.3g | ", qd_json_real(loss, "start"), qd_json_real(loss, "end"));
        else
            fputs("| | ", card);
        if (linears)
            fprintf(card, "%.3g ", total_of(linears, "error") / total_of(linears, "signal"));
        fputs("|\n", card);
    }
}

static void write_making(FILE *card, const json_t *manifest, const json_t *diagnostics) {
    double bits = qd_json_real(manifest, "bits_per_weight"),
           share = qd_json_real(manifest, "quantized_share");
    if (share > 0)
        fprintf(
            card,
            "Quantized by quantd %s with `%s`. The quantized tensors take %.2f bits per weight, "
            "and are %.0f%% of the parameters.\n",
            QD_VERSION, qd_json_string(json_object_get(manifest, "request"), "method"), bits,
            100 * share);
    else
        fprintf(card, "Converted by quantd %s, at %.0f bits per weight. Nothing is quantized.\n",
                QD_VERSION, bits);
    QD_AUTOFREE char *mix = qd_mix_of_types(diagnostics);
    if (mix)
        fprintf(card, "By their bytes, its matrices are %s.\n", mix);
}

char *qd_mix_of_types(const json_t *diagnostics) {
    char *mix = NULL;
    size_t i;
    const json_t *entry;
    json_array_foreach (json_object_get(json_object_get(diagnostics, "tensors"), "types"), i,
                        entry) {
        QD_AUTOFREE char *text =
            qd_format("%.3g%% %s", round(1000 * qd_json_real(entry, "byte_share")) / 10,
                      qd_json_string(entry, "type") ?: "?");
        qd_list_add(&mix, text);
    }
    return mix;
}

char *qd_card_text(const json_t *manifest, const json_t *diagnostics, const char *source_card) {
    char *text = NULL;
    size_t size;
    FILE *card = open_memstream(&text, &size);
    const json_t *request = json_object_get(manifest, "request");
    const char *scheme = qd_json_string(request, "scheme");
    fputs("---\n", card);
    write_licence(card, source_card);
    fprintf(card, "base_model_relation: quantized\ntags:\n- quantd\n- %s\n- %s\n---\n\n",
            qd_json_string(manifest, "format"), scheme);
    fprintf(card, "# `%s`, %s\n\n", qd_json_string(request, "checkpoint"), scheme);
    write_gates(card, json_object_get(manifest, "gates"));
    write_worst(card, json_object_get(diagnostics, "domains"));
    write_making(card, manifest, diagnostics);
    if (qd_json_string(request, "adapter"))
        fprintf(card, "The adapter `%s` was merged into it first.\n",
                qd_json_string(request, "adapter"));
    else if (qd_json_flag(manifest, "adapter_merged"))
        fputs("The adapter in the source's folder was merged into it first.\n", card);
    if (source_card)
        fputs("The source's licence applies, and its card is [" QD_SOURCE_CARD "](" QD_SOURCE_CARD
              ").\n",
              card);
    write_carried(card, manifest);
    fputs("\n## Loading\n\n", card);
    format_of(manifest)->write_loading(card, manifest,
                                       qd_family_named(qd_json_string(manifest, "family")));
    QD_AUTOFREE char *recipe = qd_json_text(request);
    fprintf(card,
            "\n## Recipe\n\n`quantd.json` has the hashes of the inputs and of every file.\n\n"
            "```json\n%s```\n",
            recipe);
    write_diagnostics(card, diagnostics);
    fclose(card);
    return text;
}
