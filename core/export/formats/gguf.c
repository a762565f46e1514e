/* One GGUF file, for llama.cpp. The file's own layout is in ../gguf/. */
#include "core/export/gguf.h"
#include "core/base/json.h"
#include "core/export/format.h"
#include "core/export/gguf/tensors.h"
#include "core/quant/round.h"

/* Integers become the type of so many bits. Only at 4 bits is there one for either symmetry. */
static void adapt(qd_scheme *scheme) {
    static const char *const names[] = {[2] = "Q2_K", [3] = "Q3_K", [4] = "Q4_0", [8] = "Q8_0"};
    qd_grid asked = scheme->weights.grid;
    if (scheme->weights.type->ggml_block || qd_grid_is_float(asked))
        return;
    const qd_grid_type *chosen =
        qd_grid_type_named(asked.bits == 4 && !asked.symmetric ? "Q4_K" : names[asked.bits]);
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
    }
    const char *why = qd_gguf_objection(arch);
    return why ? why : qd_gguf_parts_objection(arch, assignment);
}

static void describe(json_t *manifest, const qd_export *export) {
    (void)export;
    json_object_set_new(manifest, "runtimes", json_pack("[ss]", "quantd", "llama.cpp"));
}

static int64_t part_bytes(const qd_export *export, const qd_tensor_spec *spec, int32_t part) {
    const qd_grid_type *type = export->assignment->tensors[spec->index].parts[part].type;
    const char *name = type ? type->name : qd_stored_dtype(export->source, spec, part, 0);
    return qd_gguf_copies(export->arch, spec) * spec->parts[part].rows * spec->shape.experts *
           (int64_t)qd_gguf_size(qd_gguf_type_named(name), spec->shape.cols);
}

static qd_gguf_options options_of(const qd_export *export) {
    return (qd_gguf_options){.origin = export->origin,
                             .preset = qd_gguf_preset_of(export->request),
                             .name = qd_json_string(export->request, "model_name"),
                             .split_bytes = qd_json_integer(export->request, "split_bytes")};
}

static int64_t other_bytes(const qd_export *export, int64_t total, qd_error *err) {
    qd_gguf_options options = options_of(export);
    qd_checkpoint written = *export->source;
    written.weights.arch = *export->arch;
    return qd_gguf_overhead(&options, &written.weights, total, err);
}

/* Planning also asks this of families that llama.cpp lacks, whose parts have no names in it. */
static bool parts_may_differ(const qd_tensor_spec *spec, int32_t part) {
    return !qd_is_routed(spec) && !qd_part_is_fused(spec, part) && spec->parts[part].names.gguf &&
           !qd_gguf_part_is_fused(spec, part);
}

/* Among the names of sizes, and Q8_0, which is larger than them all. */
static const qd_gguf_preset *nearest_preset(const qd_export *export) {
    int64_t bytes = 0;
    QD_EACH_TENSOR (spec, export->arch)
        for (int32_t part = 0; qd_is_stored(export->arch, spec) && part < spec->part_count; part++)
            bytes += part_bytes(export, spec, part);
    const qd_gguf_preset *nearest = qd_gguf_preset_named("Q8_0");
    int64_t least = labs(qd_gguf_preset_bytes(nearest, export->arch) - bytes);
    for (const qd_gguf_preset *preset = qd_gguf_presets; preset->name; preset++) {
        int64_t distance = qd_gguf_preset_is_budget(preset)
                               ? labs(qd_gguf_preset_bytes(preset, export->arch) - bytes)
                               : INT64_MAX;
        if (distance < least) {
            least = distance;
            nearest = preset;
        }
    }
    return nearest;
}

/* What the file calls itself. NULL leaves that to its commonest type, where a name would mislead.
 */
static const qd_gguf_preset *file_type(const qd_export *export) {
    const qd_gguf_preset *named = qd_gguf_preset_of(export->request);
    if (named && !qd_gguf_preset_quantizes(named))
        return named;
    if (!export->assignment->budgeted)
        return json_array_size(json_object_get(export->request, "overrides")) ? NULL : named;
    if (!qd_quantizes_any(export->arch, export->assignment))
        return qd_gguf_preset_named(qd_type_name(export->source->type));
    return named ? named : nearest_preset(export);
}

static bool write_file(const qd_export *export, const qd_checkpoint *shards, qd_error *err) {
    qd_gguf_options options = options_of(export);
    options.preset = file_type(export);
    return qd_gguf_save(export->folder, export->device, shards, export->assignment, &options, err);
}

static double stored_bits(const qd_export *export, const qd_tensors *shards) {
    (void)shards;
    double bits = 0;
    for (qd_assigned a = {0}; qd_next_assigned(&a, export->arch, export->assignment);)
        bits += (double)a.weights * qd_gguf_bits_per_weight(a.type);
    return bits;
}

static void write_loading(FILE *card, const json_t *manifest, const qd_family *family) {
    const char *file = qd_gguf_first_file(json_object_get(manifest, "files"));
    if (family->objective == QD_DIFFUSION) {
        fprintf(card,
                "With llama.cpp's program for diffusion models. Programs that decode from left to "
                "right, such as Ollama, load the file and write nonsense.\n\n"
                "```sh\nllama-diffusion-cli -m %s -p Hello -ub 256 %s\n```\n",
                file, family->shift ? "--diffusion-eps 0.001" : "--diffusion-block-length 32");
        return;
    }
    fprintf(card, "With llama.cpp:\n\n```sh\nllama-cli -m %s\n```\n\n", file);
    if (strcmp(file, QD_GGUF_FILE) == 0)
        fputs("With Ollama:\n\n```sh\n", card);
    else
        fprintf(card,
                "With Ollama, which needs the splits joined:\n\n"
                "```sh\nllama-gguf-split --merge %s " QD_GGUF_FILE "\n",
                file);
    fputs("echo 'FROM ./" QD_GGUF_FILE "' > Modelfile\nollama create my-model\n"
          "ollama run my-model\n```\n",
          card);
}

/* The file has the vocabulary too, more tersely than the tokenizer. */
static double size(const qd_artifact_sizes *sizes) {
    double value_size = (double)qd_dtype_size(qd_gguf_float_type(sizes->request, sizes->type));
    double bytes =
        sizes->unquantized * value_size / qd_type_size(sizes->type) + sizes->tokenizer / 2;
    for (qd_assigned a = {0}; qd_next_assigned(&a, sizes->arch, sizes->assignment);)
        bytes += (double)a.weights * qd_gguf_bits_per_weight(a.type) / 8 *
                 qd_gguf_copies(sizes->arch, a.spec);
    return bytes;
}

/* The writer holds one stack or one expert, and a piece of a tensor that is not quantized. */
static void count_writing(qd_device *device, const qd_weights *weights,
                          const qd_assignment *assignment) {
    qd_gguf_tensors tensors = qd_gguf_tensors_of(&weights->arch);
    qd_arena arena = {device};
    for (const qd_gguf_tensor *t = tensors.items; t < tensors.items + tensors.count; t++) {
        const qd_tensor_grids *grids = t->is_bias ? NULL : qd_grids_of(assignment, t->spec);
        int64_t rows = qd_gguf_rows(t), cols = qd_gguf_cols(t);
        qd_mark mark = qd_scratch_mark(device);
        qd_linear stack = qd_linear_piece(t->spec, t->spec->shape.rows / t->spec->shape.experts);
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
    .part_bytes = part_bytes,
    .other_bytes = other_bytes,
    .parts_may_differ = parts_may_differ,
    .describe = describe,
    .write = write_file,
    .size = size,
    .count_writing = count_writing,
    .stored_bits = stored_bits,
    .write_loading = write_loading,
    .open = qd_gguf_open,
};
