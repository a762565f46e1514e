#include "core/export/card.h"

#include <stdio.h>
#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"

/* Copies the header's `license` keys, each with the list or text that continues it. */
static void write_licence(FILE *card, const char *source) {
    if (!source)
        return;
    source += qd_byte_order_mark(source, strlen(source));
    bool copying = false;
    const char *line = strncmp(source, "---", 3) == 0 ? strchr(source, '\n') : NULL;
    for (; line && *++line && strncmp(line, "---", 3) != 0; line = strchr(line, '\n')) {
        copying = strncmp(line, "license", 7) == 0 || (copying && (*line == ' ' || *line == '-'));
        if (copying)
            fprintf(card, "%.*s\n", (int)strcspn(line, "\r\n"), line);
    }
}

static const char *how_to_load(const json_t *manifest) {
    if (qd_json_is(manifest, "format", "gguf"))
        return "With llama.cpp, by `llama-diffusion-cli` for a diffusion model:\n\n"
               "```sh\nllama-cli -m model.gguf\n```\n";
    if (qd_json_is(manifest, "format", "quantd"))
        return "With the loader that lies beside the weights:\n\n"
               "```python\nfrom quantd_loader import load\n\nmodel = load(\"FOLDER\")\n```\n";
    if (strcmp(json_string_value(json_array_get(json_object_get(manifest, "runtimes"), 1)),
               "vllm") == 0)
        return "With vLLM. transformers cannot load experts in this "
               "scheme.\n\n```sh\nvllm serve FOLDER\n```\n";
    return "With transformers and compressed-tensors. A model that brings its own code needs "
           "`AutoModel` and `trust_remote_code=True`.\n\n"
           "```python\nfrom transformers import AutoModelForCausalLM\n\n"
           "model = AutoModelForCausalLM.from_pretrained(\"FOLDER\")\n```\n";
}

static double total_of(const json_t *linears, const char *key) {
    double total = 0;
    size_t i, e;
    json_t *linear, *value;
    json_array_foreach (linears, i, linear)
        json_array_foreach (json_object_get(linear, key), e, value)
            total += json_number_value(value) *
                     json_number_value(json_array_get(json_object_get(linear, "tokens"), e));
    return total;
}

static void write_diagnostics(FILE *card, const json_t *layers) {
    fputs("\n## Diagnostics\n\nFlips, KL, perplexity and accuracy are measured on these very files "
          "once they are "
          "final, so they are served beside them: `GET /v1/jobs/ID/diagnostics`.\n",
          card);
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

char *qd_card_text(const json_t *manifest, const json_t *layers, const char *source_card) {
    char *text = NULL;
    size_t size;
    FILE *card = open_memstream(&text, &size);
    const json_t *request = json_object_get(manifest, "request");
    const char *scheme = qd_json_string(request, "scheme"),
               *method = qd_json_string(request, "method");
    fputs("---\n", card);
    write_licence(card, source_card);
    fprintf(card, "base_model_relation: quantized\ntags:\n- quantd\n- %s\n- %s\n---\n\n",
            qd_json_string(manifest, "format"), scheme);
    fprintf(
        card,
        "# `%s`, %s\n\nQuantized by quantd %s with `%s`. The quantized linears take %.2f bits per "
        "weight, and are %.0f%% of the parameters.\n",
        qd_json_string(request, "checkpoint"), scheme, QD_VERSION, method,
        qd_json_real(manifest, "bits_per_weight"), 100 * qd_json_real(manifest, "quantized_share"));
    if (source_card)
        fputs("The source's licence applies, and its card is [" QD_SOURCE_CARD "](" QD_SOURCE_CARD
              ").\n",
              card);
    QD_AUTOFREE char *recipe = qd_json_text(request);
    fprintf(
        card,
        "\n## Loading\n\n%s\n## Recipe\n\n`quantd.json` has the hashes of the inputs and of every "
        "file.\n\n```json\n%s```\n",
        how_to_load(manifest), recipe);
    write_diagnostics(card, layers);
    fclose(card);
    return text;
}
