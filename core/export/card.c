#include "core/export/card.h"

#include <stdio.h>
#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/format.h"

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

static void write_carried(FILE *card, const json_t *manifest) {
    size_t count = json_array_size(json_object_get(manifest, "carried"));
    if (!count)
        return;
    fprintf(card,
            "\nThe model's forward pass does not use %zu of the source's tensors, which "
            "`quantd.json` lists as `carried`. They are left out of %s, and lie unchanged in "
            "safetensors files of their own.\n",
            count, qd_json_is(manifest, "format", "gguf") ? "`model.gguf`" : "the index");
    if (qd_json_is(json_object_get(manifest, "request"), "transform", "hadamard"))
        fputs("This model's hidden state is rotated, so those that read it no longer fit.\n", card);
}

static bool runs_in(const json_t *manifest, const char *runtime) {
    size_t i;
    json_t *name;
    json_array_foreach (json_object_get(manifest, "runtimes"), i, name)
        if (strcmp(json_string_value(name), runtime) == 0)
            return true;
    return false;
}

static void write_llama_cpp(FILE *card, const qd_family *family, bool diffusion) {
    if (diffusion)
        fprintf(card,
                "With llama.cpp's program for diffusion models. Programs that decode from left to "
                "right, such as Ollama, load the file and write nonsense.\n\n"
                "```sh\nllama-diffusion-cli -m model.gguf -p Hello -ub 256 %s\n```\n",
                family->shift ? "--diffusion-eps 0.001" : "--diffusion-block-length 32");
    else
        fputs("With llama.cpp:\n\n```sh\nllama-cli -m model.gguf\n```\n", card);
}

/* The diffusion families' code offers the class that has the head as AutoModel. */
static void write_python(FILE *card, const json_t *manifest, bool own, bool diffusion) {
    bool loader = qd_json_is(manifest, "format", "quantd");
    const char *trust = own ? ", trust_remote_code=True" : "";
    const char *auto_class = diffusion ? "AutoModel" : "AutoModelForCausalLM";
    if (own && !runs_in(manifest, loader ? "pytorch" : "transformers"))
        fputs("The source came without the model's code, so first add its makers' Python files, "
              "and their `auto_map` to `config.json`.\n\n",
              card);
    fprintf(card, "With transformers %s, and %s:\n\n```python\n",
            own ? "4.57, which the model's own code needs" : "5",
            loader ? "the loader that lies beside the weights" : "compressed-tensors");
    if (loader)
        fprintf(card, "from quantd_loader import load\n\nmodel = load(\"FOLDER\"%s)\n```\n", trust);
    else
        fprintf(card,
                "from transformers import %s\n\n"
                "model = %s.from_pretrained(\"FOLDER\", dtype=\"auto\"%s)\n```\n",
                auto_class, auto_class, trust);
}

static void write_loading(FILE *card, const json_t *manifest) {
    const qd_family *family = qd_families;
    while (family < qd_families + qd_family_count - 1 &&
           !qd_json_is(manifest, "family", family->name))
        family++;
    bool own = qd_family_has_own_code(family), diffusion = strcmp(family->policy, "greedy") != 0;
    bool compressed = qd_json_is(manifest, "format", "compressed-tensors");
    fputs("\n## Loading\n\n", card);
    if (qd_json_is(manifest, "format", "gguf"))
        write_llama_cpp(card, family, diffusion);
    else if (compressed && own && !qd_json_flag(json_object_get(manifest, "request"), "symmetric"))
        fputs(
            "With quantd only. The model's own code needs transformers 4.57, which cannot load "
            "zero points in this format. For PyTorch, quantize again with `symmetric` or with the "
            "format `quantd`.\n",
            card);
    else if (compressed && !own && !runs_in(manifest, "transformers"))
        fputs("With vLLM. transformers cannot load experts in this scheme.\n\n"
              "```sh\nvllm serve FOLDER\n```\n",
              card);
    else
        write_python(card, manifest, own, diffusion);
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
    fprintf(card, "# `%s`, %s\n\n", qd_json_string(request, "checkpoint"), scheme);
    write_gates(card, json_object_get(manifest, "gates"));
    fprintf(card,
            "Quantized by quantd %s with `%s`. The quantized linears take %.2f bits per weight, "
            "and are %.0f%% of the parameters.\n",
            QD_VERSION, method, qd_json_real(manifest, "bits_per_weight"),
            100 * qd_json_real(manifest, "quantized_share"));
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
    write_loading(card, manifest);
    QD_AUTOFREE char *recipe = qd_json_text(request);
    fprintf(card,
            "\n## Recipe\n\n`quantd.json` has the hashes of the inputs and of every file.\n\n"
            "```json\n%s```\n",
            recipe);
    write_diagnostics(card, layers);
    fclose(card);
    return text;
}
