/* compressed-tensors, which transformers, vLLM and SGLang load. */
#include "core/export/formats/compressed_tensors.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/view.h"
#include "core/export/formats/shard_sizes.h"
#include "core/export/formats/sharded.h"
#include "core/export/packed.h"

/* The compressed-tensors library spreads an integer activation's absmax over the full range. */
static void adapt(qd_scheme *scheme) {
    scheme->activations.full_range = !scheme->activations.levels;
}

static const char *objection(const qd_arch *arch, const qd_assignment *assignment) {
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, assignment);) {
        if (a.input.bits && (a.input.bits != 8 || a.grid.bits != 8))
            return "its loaders quantize activations only in w8a8 and fp8";
        if (a.input.bits && (a.grid.group || !a.grid.symmetric))
            return "its w8a8 and fp8 are symmetric, with one scale per row";
    }
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, assignment);)
        if (qd_is_routed(a.spec) && !a.grid.symmetric)
            return "its loaders drop the zero points of routed experts, so they must be symmetric";
    return NULL;
}

static bool same_scheme(const qd_tensor_grids *a, const qd_tensor_grids *b) {
    return qd_grids_equal(a->parts[0], b->parts[0]) && a->input.bits == b->input.bits;
}

/* The servers fuse each stack into one matrix, and each pool of experts into one kernel. */
static bool check_mix(const qd_arch *arch, const qd_assignment *assignment, qd_error *err) {
    const qd_tensor_spec *routed = NULL;
    QD_EACH_LINEAR (spec, arch) {
        const qd_tensor_grids *grids = &assignment->tensors[spec->index];
        bool splits_pool = qd_is_routed(spec) && routed && routed->layer == spec->layer &&
                           !same_scheme(grids, &assignment->tensors[routed->index]);
        if (splits_pool || !qd_has_one_grid(grids, spec)) {
            QD_AUTOFREE char *names = qd_stack_names(splits_pool ? routed : spec);
            if (splits_pool)
                qd_list_add(&names, qd_part_glob(spec, 0).text);
            return qd_fail(err, QD_INVALID,
                           "vLLM and SGLang fuse %s, so as compressed-tensors they need one "
                           "scheme. Have the overrides match them all, or choose another format.",
                           names);
        }
        routed = qd_is_routed(spec) ? spec : routed;
    }
    return true;
}

bool qd_transformers_misreads(const qd_arch *arch, const qd_assignment *assignment) {
    if (arch->wrapper &&
        arch->wrapper->twin.from) /* it ties only unpacked weights to their twins */
        return true;
    qd_typed_grid first = {0}; /* it unpacks the experts of every layer by one scheme */
    for (qd_assigned a = {0}; !arch->family->own_code && qd_next_assigned(&a, arch, assignment);) {
        if (!qd_is_routed(a.spec))
            continue;
        qd_typed_grid grid = {a.type, a.grid};
        first = first.type ? first : grid;
        if (arch->family->only_fused_experts || !qd_grids_equal(grid, first) ||
            a.grid.scaling == QD_E4M3_SCALE || (a.input.bits && !a.grid.levels))
            return true;
    }
    return false;
}

/* vLLM's kernels take groups of 16 or more, and weight-only experts only in groups. */
static bool vllm_loads(qd_assigned a) {
    return a.grid.group ? a.grid.group >= 16 : !qd_is_routed(a.spec) || a.input.bits;
}

/* SGLang has Marlin's grids, and no int8 experts. */
static bool sglang_loads(qd_assigned a) {
    qd_grid grid = a.grid;
    if (a.input.bits)
        return grid.levels || !qd_is_routed(a.spec);
    return grid.bits >= 4 && grid.symmetric && !grid.levels &&
           (!grid.group || grid.group == 32 || grid.group == 64 || grid.group == 128);
}

/* vLLM splits the embedding by rows too, once it has padded it to a multiple of 64. */
static bool splits(const qd_arch *arch, const qd_assignment *assignment, int32_t size) {
    int32_t padded = (arch->vocabulary + 63) / 64 * 64;
    if (padded % size || arch->heads % size || (arch->kv_heads % size && size % arch->kv_heads))
        return false;
    QD_EACH_LINEAR (spec, arch) {
        qd_grid grid = assignment->tensors[spec->index].parts[0].grid;
        int64_t cols = spec->shape.cols, part = cols / size;
        if (spec->split == QD_SPLIT_COLS &&
            (cols % size ||
             (grid.bits && size > 1 && (part % QD_MAX(grid.group, 1) || part * grid.bits % 32))))
            return false;
    }
    return true;
}

json_t *qd_tensor_parallel_sizes(const qd_arch *arch, const qd_assignment *assignment) {
    json_t *sizes = json_array();
    for (int32_t size = 1; size <= 16; size++)
        if (splits(arch, assignment, size))
            json_array_append_new(sizes, json_integer(size));
    return sizes;
}

static void describe(json_t *manifest, const qd_export *export) {
    const qd_arch *arch = export->arch;
    const qd_assignment *assignment = export->assignment;
    bool transformers = qd_has_model_class(export) && !qd_transformers_misreads(arch, assignment);
    bool vllm = arch->family->in_vllm, sglang = arch->family->in_sglang;
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, assignment);) {
        /* The models' own code needs transformers 4, which fails on packed zero points. */
        transformers &= a.grid.symmetric || !arch->family->own_code;
        /* The servers fuse each stack into one matrix. */
        bool fusable = qd_has_one_grid(qd_grids_of(assignment, a.spec), a.spec);
        vllm &= fusable && vllm_loads(a);
        sglang &= fusable && sglang_loads(a);
    }
    json_object_set_new(manifest, "runtimes",
                        json_pack("[s s* s* s*]", "quantd", transformers ? "transformers" : NULL,
                                  vllm ? "vllm" : NULL, sglang ? "sglang" : NULL));
    json_object_set_new(manifest, "tensor_parallel_sizes",
                        qd_tensor_parallel_sizes(arch, assignment));
}

static json_t *arguments_of(qd_grid grid, bool activations) {
    bool two_level = grid.scaling == QD_E4M3_SCALE;
    return json_pack("{s:i, s:s, s:b, s:s, s:o?, s:b, s:s*}", "num_bits", grid.bits, "type",
                     grid.levels ? "float" : "int", "symmetric", grid.symmetric, "strategy",
                     activations  ? "token"
                     : two_level  ? "tensor_group"
                     : grid.group ? "group"
                                  : "channel",
                     "group_size", grid.group ? json_integer(grid.group) : NULL, "dynamic",
                     activations, "scale_dtype",
                     two_level                        ? "torch.float8_e4m3fn"
                     : grid.scaling == QD_POWER_SCALE ? "torch.uint8"
                                                      : NULL);
}

/* "re:BEFORE" + text + AFTER, where the text's dots are just dots. */
static json_t *pattern_of(const char *before, qd_view text, const char *after) {
    qd_text escaped = {0};
    qd_text_add_replacing(&escaped, text, QD_VIEW("."), QD_VIEW("\\."));
    json_t *pattern = json_sprintf("re:%s%.*s%s", before, (int)escaped.size, escaped.bytes, after);
    free(escaped.bytes);
    return pattern;
}

/* Each runtime nests a wrapper's text model in its own way, so only the end of a name is given. */
static json_t *target_for(const qd_tensor_spec *spec, const char *module) {
    if (!strstr(spec->prefix, "language_model."))
        return json_string(module);
    const char *dot = strrchr(module, '.');
    return spec->layer < 0 ? pattern_of(".*", qd_view_of(dot ? dot + 1 : module), "$")
                           : pattern_of("(.*language_model\\.)?(model\\.)?",
                                        qd_view_of(strstr(module, "layers.")), "$");
}

/* A pool's modules go by one pattern, since there are thousands. */
static void add_target(json_t *targets, const qd_tensor_spec *spec, int32_t part) {
    if (!qd_is_routed(spec) && !qd_part_is_fused(spec, part))
        json_array_append_new(targets, target_for(spec, qd_part_module(spec, part, 0).text));
    else if (qd_is_routed(spec) && spec->ends_sublayer)
        json_array_append_new(
            targets, json_sprintf("re:.*layers\\.%d\\.([a-z_]+\\.)?experts\\..*", spec->layer));
}

/* A pattern for a stack's first module that also matches the one that a server makes of the stack.
 * NULL where that is the same module. */
static json_t *fused_target(const qd_tensor_spec *spec) {
    if (spec->part_count == 1 || qd_part_is_fused(spec, 1) || qd_is_routed(spec))
        return NULL;
    qd_name name = qd_first_module(spec);
    const char *last = strrchr(name.text, '.') + 1;
    QD_AUTOFREE char *either =
        qd_format("(%s|%s)$", last, spec->parts[0].role == QD_QUERY ? "qkv_proj" : "gate_up_proj");
    return pattern_of("", (qd_view){name.text, (size_t)(last - name.text)}, either);
}

/* The group with this grid, which is added if it is new. */
static json_t *group_for(json_t *groups, const qd_grid_type *type, qd_grid grid, qd_grid input) {
    json_auto_t *wanted =
        json_pack("{s:[], s:o, s:o?, s:s}", "targets", "weights", arguments_of(grid, false),
                  "input_activations", input.bits ? arguments_of(input, true) : NULL, "format",
                  qd_layout_name(type, input));
    const char *key;
    json_t *group;
    json_object_foreach (groups, key, group)
        if (json_equal(json_object_get(group, "weights"), json_object_get(wanted, "weights")) &&
            json_equal(json_object_get(group, "input_activations"),
                       json_object_get(wanted, "input_activations")))
            return group;
    QD_AUTOFREE char *name = qd_format("group_%zu", json_object_size(groups));
    json_object_set(groups, name, wanted);
    return json_object_get(groups, name);
}

/* One grid for every linear is the common case, which every loader knows as the target "Linear".
 * Otherwise each group lists its modules, so that no two overlap. */
static json_t *groups_of(const qd_arch *arch, const qd_assignment *assignment) {
    json_t *groups = json_object();
    json_t *group = NULL;
    for (qd_assigned a = {0}; qd_next_assigned(&a, arch, assignment);) {
        group = group_for(groups, a.type, a.grid, a.input);
        json_t *targets = json_object_get(group, "targets");
        json_t *fused = arch->family->sglang_unmapped && a.part == 0 ? fused_target(a.spec) : NULL;
        if (fused)
            json_array_append_new(targets, fused);
        else
            add_target(targets, a.spec, a.part);
    }
    bool uniform = json_object_size(groups) == 1;
    QD_EACH_LINEAR (spec, arch)
        uniform &= qd_grids_of(assignment, spec) != NULL;
    if (uniform)
        json_object_set_new(group, "targets", json_pack("[s]", "Linear"));
    return groups;
}

/* The library's word for the layout of all the groups together. */
static const char *layout_of_all(json_t *groups) {
    const char *key, *layout = NULL;
    json_t *group;
    json_object_foreach (groups, key, group) {
        if (layout && !qd_json_is(group, "format", layout))
            return "mixed-precision";
        layout = qd_json_string(group, "format");
    }
    return layout;
}

/* A draft layer or a wrapper's tower goes by its outermost module, since runtimes rename what lies
 * within. NULL for a tensor that needs no entry. */
static json_t *carried_target(const qd_arch *arch, const char *name) {
    int draft = qd_draft_module(arch, name);
    if (draft)
        return pattern_of("", (qd_view){name, (size_t)draft}, "\\..*");
    const char *dot = strrchr(name, '.');
    if (!arch->wrapper)
        return dot && strcmp(dot, ".weight") == 0 ? json_stringn(name, (size_t)(dot - name)) : NULL;
    name += qd_view_starts(qd_view_of(name), QD_VIEW("model.")) ? strlen("model.") : 0;
    if (arch->wrapper->twin.from && qd_view_starts(qd_view_of(name), QD_VIEW("encoder.")))
        name += strlen("encoder.");
    qd_view tower = {name, strspn(name, "abcdefghijklmnopqrstuvwxyz_0123456789")};
    return qd_view_starts(tower, QD_VIEW("language_model"))
               ? NULL
               : pattern_of(arch->wrapper->twin.from ? "(model\\.encoder\\.)?" : "(model\\.)?",
                            tower, "(\\..*)?$");
}

/* A runtime that builds a module for carried tensors must not take it for a quantized one. */
static void add_carried(json_t *ignored, const qd_export *export) {
    json_auto_t *seen = json_object();
    size_t i;
    json_t *tensor;
    json_array_foreach (export->source->carried, i, tensor) {
        json_auto_t *target = carried_target(export->arch, json_string_value(tensor));
        if (target && !json_object_get(seen, json_string_value(target))) {
            json_array_append(ignored, target);
            json_object_set_new(seen, json_string_value(target), json_true());
        }
    }
}

static json_t *ignored_of(const qd_export *export) {
    const qd_arch *arch = export->arch;
    json_t *ignored = json_pack("[o]", target_for(arch->head, qd_first_module(arch->head).text));
    QD_EACH_TENSOR (spec, arch)
        for (int32_t part = 0; spec->kind == QD_ROUTER && part < spec->part_count; part++)
            add_target(ignored, spec, part);
    QD_EACH_LINEAR (spec, arch)
        for (int32_t part = 0; !qd_grids_of(export->assignment, spec) && part < spec->part_count;
             part++)
            add_target(ignored, spec, part);
    add_carried(ignored, export);
    return ignored;
}

/* Loaders run the model in the config's type. The library unpacks 4-bit floats only to bf16, and
 * the other tensors must match them. */
static void match_fp4(json_t *config, const qd_export *export) {
    for (qd_assigned a = {0}; qd_next_assigned(&a, export->arch, export->assignment);)
        if (a.grid.levels == QD_E2M1 && export->source->type != QD_BF16) {
            qd_config_set(config, "dtype", json_string("bfloat16"));
            qd_config_set(config, "torch_dtype", json_string("bfloat16"));
            return;
        }
}

static void configure(json_t *config, const qd_export *export) {
    json_object_del(config, "quantization_config");
    if (!qd_quantizes_any(export->arch, export->assignment))
        return;
    json_t *groups = groups_of(export->arch, export->assignment);
    match_fp4(config, export);
    json_object_set_new(config, "quantization_config",
                        json_pack("{s:s, s:s, s:s, s:o, s:o}", "quant_method", export->format->name,
                                  "format", layout_of_all(groups), "quantization_status",
                                  "compressed", "config_groups", groups, "ignore",
                                  ignored_of(export)));
}

/* The code of the families with no blocks offers the class that has the head as AutoModel. */
static void write_loading(FILE *card, const json_t *manifest, const qd_family *family) {
    if (family->objective == QD_DIFFUSION && qd_manifest_lists_runtime(manifest, "sglang"))
        fputs("With SGLang:\n\n```sh\npython -m sglang.launch_server --model-path FOLDER "
              "--trust-remote-code \\\n    --dllm-algorithm LowConfidence\n```\n\n",
              card);
    if (family->own_code && qd_manifest_lists_runtime(manifest, "vllm")) {
        fputs("With vLLM:\n\n```sh\nvllm serve FOLDER --trust-remote-code\n```\n", card);
    } else if (family->own_code &&
               json_is_false(json_object_get(json_object_get(manifest, "request"), "symmetric"))) {
        fputs("With quantd only. The model's own code needs transformers 4.57, which cannot load "
              "zero points in this format. For PyTorch, quantize again with `symmetric` or with "
              "the format `quantd`.\n",
              card);
    } else if (!family->own_code && !qd_manifest_lists_runtime(manifest, "transformers")) {
        fputs("With vLLM. transformers cannot load these quantized experts.\n\n"
              "```sh\nvllm serve FOLDER\n```\n",
              card);
    } else {
        const char *class = json_object_get(manifest, "wrapper") ? "AutoModelForImageTextToText"
                            : family->blocking.from_prompt       ? "AutoModelForMaskedLM"
                            : family->objective == QD_DIFFUSION && !family->blocking.length
                                ? "AutoModel"
                                : "AutoModelForCausalLM";
        const char *arguments =
            qd_card_begin_python(card, manifest, family, "transformers", "compressed-tensors");
        fprintf(card,
                "from transformers import %s\n\n"
                "model = %s.from_pretrained(\"FOLDER\", dtype=\"auto\"%s)\n```\n",
                class, class, arguments);
    }
}

const qd_artifact_format qd_compressed_tensors_format = {
    .name = "compressed-tensors",
    .float_grids = true,
    .for_servers = true,
    .keeps_shards = true,
    .adapt = adapt,
    .objection = objection,
    .check_mix = check_mix,
    .part_bytes = qd_sharded_part_bytes,
    .other_bytes = qd_sharded_other_bytes,
    .describe = describe,
    .configure = configure,
    .write = qd_sharded_write,
    .stored_bits = qd_sharded_bits,
    .write_loading = write_loading,
    .open = qd_sharded_open,
};
