/* One GGUF file, for llama.cpp. The file's own layout is in ../gguf/. */
#include "core/export/gguf.h"
#include "core/export/format.h"
#include "core/export/gguf/tensors.h"
#include "core/quant/round.h"

/* The type of so many bits, preferring the symmetry that was asked for. */
static void adapt(qd_scheme *scheme) {
    qd_grid asked = scheme->weights.grid;
    const qd_grid_type *chosen = NULL;
    for (const qd_grid_type *type = qd_grid_types; type->name && !asked.levels; type++)
        if (type->ggml_block && type->grid.bits == asked.bits &&
            (!chosen || (chosen->grid.symmetric != asked.symmetric &&
                         type->grid.symmetric == asked.symmetric)))
            chosen = type;
    if (!chosen)
        return;
    scheme->weights = qd_plain_grid(chosen);
    if (chosen->takes_group)
        scheme->weights.grid.group = asked.group;
}

static const char *objection(const qd_arch *arch, const qd_assignment *assignment) {
    if (assignment->activations.bits)
        return "it has no quantized activations";
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, assignment);) {
        if (!a.type->ggml_block)
            return "it has only ggml's types";
        if (a.type->takes_group && (!a.grid.group || a.grid.group % a.type->ggml_block))
            return "its group size is a multiple of 32";
        if (a.spec->shape.cols % a.type->ggml_block)
            return "its blocks of 32 do not divide this model's widths";
    }
    const char *why = qd_gguf_objection(arch);
    return why ? why : qd_gguf_parts_objection(arch, assignment);
}

static void describe(json_t *manifest, const qd_export *export) {
    (void)export;
    json_object_set_new(manifest, "runtimes", json_pack("[ss]", "quantd", "llama.cpp"));
}

static bool write_file(const qd_export *export, const qd_checkpoint *shards, qd_error *err) {
    return qd_gguf_write(export->folder, export->device, shards, export->assignment, err);
}

static double stored_bits(const qd_export *export, const qd_tensors *shards) {
    (void)shards;
    double bits = 0;
    for (qd_assigned a = {0}; qd_next_assigned(&a, export->arch, export->assignment);)
        bits += (double)a.weights * qd_gguf_bits_per_weight(a.type);
    return bits;
}

static void write_loading(FILE *card, const json_t *manifest, const qd_family *family) {
    (void)manifest;
    if (family->objective == QD_DIFFUSION)
        fprintf(card,
                "With llama.cpp's program for diffusion models. Programs that decode from left to "
                "right, such as Ollama, load the file and write nonsense.\n\n"
                "```sh\nllama-diffusion-cli -m model.gguf -p Hello -ub 256 %s\n```\n",
                family->shift ? "--diffusion-eps 0.001" : "--diffusion-block-length 32");
    else
        fputs("With llama.cpp:\n\n```sh\nllama-cli -m model.gguf\n```\n", card);
}

/* The file has the vocabulary too, more tersely than the tokenizer. */
static double size(const qd_artifact_sizes *sizes) {
    double bytes = sizes->unquantized + sizes->tokenizer / 2;
    for (qd_assigned a = {0}; qd_next_assigned(&a, sizes->arch, sizes->assignment);)
        bytes += (double)a.weights * qd_gguf_bits_per_weight(a.type) / 8;
    return bytes;
}

/* The writer holds one stack of linears, and a piece of a tensor that is not quantized. */
static void count_writing(qd_device *device, const qd_weights *weights,
                          const qd_assignment *assignment) {
    qd_gguf_tensors tensors = qd_gguf_tensors_of(&weights->arch);
    qd_arena arena = {device};
    for (const qd_gguf_tensor *t = tensors.items; t < tensors.items + tensors.count; t++) {
        const qd_tensor_grids *grids = t->is_bias ? NULL : qd_grids_of(assignment, t->spec);
        int64_t rows = qd_gguf_rows(t), cols = qd_gguf_cols(t);
        qd_mark mark = qd_scratch_mark(device);
        qd_linear stack = qd_linear_of(t->spec);
        if (grids && t->part == 0) {
            qd_arena_free(&arena);
            qd_add_bands(&stack, &arena, grids);
        } else if (!grids && (!t->is_bias || weights->has(weights, t->source.text))) {
            qd_scratch(device, QD_F32, QD_MIN(rows, QD_GGUF_PIECE / cols), cols);
        }
        device->ops->upload(qd_mat_of(NULL, QD_F32, 2 * rows * t->spec->shape.experts, cols), NULL,
                            QD_F32);
        qd_scratch_rewind(device, mark);
    }
    qd_arena_free(&arena);
    free(tensors.items);
}

const qd_artifact_format qd_gguf_format = {
    .name = "gguf",
    .ggml_types = true,
    .packed_tables = true,
    .group = 32,
    .adapt = adapt,
    .objection = objection,
    .check = qd_gguf_check,
    .describe = describe,
    .write = write_file,
    .size = size,
    .count_writing = count_writing,
    .stored_bits = stored_bits,
    .write_loading = write_loading,
    .open = qd_gguf_open,
};
