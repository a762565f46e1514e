#include "core/export/format.h"

#include "core/base/memory.h"
#include "core/export/gguf.h"

const char *const qd_format_names[QD_FORMATS] = {"compressed-tensors", "quantd", "gguf"};

static bool set_float_grids(qd_scheme *scheme, qd_scheme_choice choice) {
    if (strcmp(choice.name, "fp8") == 0) {
        scheme->weights = (qd_grid){8, 0, true, .scale_type = choice.type, QD_E4M3};
        scheme->activations = (qd_grid){8, 0, true, .levels = QD_E4M3};
    } else if (strcmp(choice.name, "nvfp4") == 0) {
        scheme->weights = (qd_grid){4, 16, true, .levels = QD_E2M1, QD_E4M3_SCALE};
    } else if (strcmp(choice.name, "mxfp4") == 0) {
        scheme->weights = (qd_grid){4, 32, true, .levels = QD_E2M1, QD_POWER_SCALE};
    }
    return choice.name[0] != 'w';
}

/* Q8_0, Q4_0, Q4_K, Q3_K and Q2_K. Where a K-quant does not fit, Q4_0 takes the bytes that fewer
 * bits would have to be padded to anyway. */
static void set_gguf_grids(qd_scheme *scheme, int32_t bits, qd_scheme_choice choice) {
    scheme->fallback = (qd_grid){4, 32, true, .scale_type = QD_F16, .scaling = QD_SIGNED_SCALE};
    if (bits == 8 || (bits == 4 && choice.symmetric))
        scheme->weights =
            (qd_grid){bits, choice.group, true, .scale_type = QD_F16, .scaling = QD_SIGNED_SCALE};
    else if (bits == 3)
        scheme->weights = (qd_grid){3, 16, true, .scaling = QD_SIGNED_SCALE, .nested_bits = 6};
    else
        scheme->weights = (qd_grid){bits, 8 * bits, false, .nested_bits = bits + 2};
}

void qd_format_set_grids(qd_scheme *scheme, qd_format_kind format, qd_scheme_choice choice) {
    if (set_float_grids(scheme, choice))
        return;
    int32_t bits = choice.name[1] - '0',
            activation_bits = (int32_t)strtol(choice.name + 3, NULL, 10) % 16;
    scheme->weights =
        (qd_grid){bits, choice.group, choice.symmetric, !activation_bits, choice.type};
    /* That library spreads an activation's absmax over the full range. */
    scheme->activations = (qd_grid){activation_bits, 0, true, format == QD_COMPRESSED_TENSORS};
    if (format == QD_GGUF)
        set_gguf_grids(scheme, bits, choice);
}

static const char *compressed_tensors_objection(const qd_scheme *scheme, const qd_arch *arch) {
    qd_grid weights = scheme->weights;
    if (scheme->activations.bits && (scheme->activations.bits != 8 || weights.bits != 8))
        return "its loaders quantize activations only in w8a8 and fp8";
    if (scheme->activations.bits && (weights.group || !weights.symmetric || scheme->always_on_bits))
        return "its w8a8 and fp8 are symmetric, with one scale per row";
    if (arch->experts.count && !weights.symmetric)
        return "its loaders drop the zero points of routed experts, so they must be symmetric";
    return NULL;
}

static const char *gguf_objection(const qd_scheme *scheme, const qd_arch *arch) {
    if (scheme->activations.bits)
        return "it has no quantized activations";
    if (!scheme->weights.nested_bits && (!scheme->weights.group || scheme->weights.group % 32))
        return "its group size is a multiple of 32";
    for (qd_shape shape = {0}; qd_arch_next_shape(arch, &shape);)
        if (shape.cols % 32 && qd_scheme_grid(scheme, arch, shape).bits)
            return "its blocks of 32 do not divide this model's widths";
    return qd_gguf_objection(arch);
}

const char *qd_format_objection(qd_format_kind format, const qd_recipe *recipe,
                                const qd_arch *arch) {
    const qd_scheme *scheme = &recipe->scheme;
    if (scheme->weights.levels && format != QD_COMPRESSED_TENSORS)
        return "it has no float grids";
    if (format == QD_QUANTD_FORMAT)
        return NULL;
    if (recipe->transform == QD_LEARNED ||
        (recipe->transform == QD_HADAMARD && scheme->activations.bits))
        return "it has no run-time transforms";
    return format == QD_GGUF ? gguf_objection(scheme, arch)
                             : compressed_tensors_objection(scheme, arch);
}

bool qd_family_has_own_code(const qd_family *family) {
    return strcmp(family->policy, "greedy") != 0 || strcmp(family->name, "megrez2") == 0;
}

bool qd_transformers_misreads(const qd_scheme *scheme, const qd_arch *arch) {
    bool fused = arch->experts.count && !qd_family_has_own_code(arch->family);
    return fused && (scheme->weights.scaling == QD_E4M3_SCALE ||
                     (scheme->activations.bits && !scheme->weights.levels));
}

static bool names_model_code(const json_t *config) {
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(config, "auto_map"), key, value)
        if (strncmp(key, "AutoModel", strlen("AutoModel")) == 0)
            return true;
    return false;
}

/* Its kernels take groups of 16 or more, and weight-only experts only in groups. */
static bool vllm_loads(const qd_scheme *scheme, const qd_arch *arch) {
    int32_t group = scheme->weights.group;
    return group ? group >= 16 : !arch->experts.count || scheme->activations.bits;
}

/* It has Marlin's grids, and no int8 experts. */
static bool sglang_loads(const qd_scheme *scheme, const qd_arch *arch) {
    qd_grid grid = scheme->weights;
    if (scheme->activations.bits)
        return grid.levels || !arch->experts.count;
    return grid.bits >= 4 && grid.symmetric && !grid.levels &&
           (!grid.group || grid.group == 32 || grid.group == 64 || grid.group == 128);
}

json_t *qd_format_runtimes(qd_format_kind format, const qd_scheme *scheme, const qd_arch *arch,
                           const json_t *config) {
    bool own = qd_family_has_own_code(arch->family), has_class = !own || names_model_code(config);
    bool compressed = format == QD_COMPRESSED_TENSORS;
    /* The models' own code needs transformers 4, which fails on packed zero points. */
    bool transformers = own ? scheme->weights.symmetric : !qd_transformers_misreads(scheme, arch);
    return json_pack("[s s* s* s* s* s*]", "quantd",
                     compressed && has_class && transformers ? "transformers" : NULL,
                     compressed && !own && vllm_loads(scheme, arch) ? "vllm" : NULL,
                     compressed && !own && sglang_loads(scheme, arch) ? "sglang" : NULL,
                     format == QD_QUANTD_FORMAT && has_class ? "pytorch" : NULL,
                     format == QD_GGUF ? "llama.cpp" : NULL);
}

/* A linear that adds to the state is split by columns, and the others by rows. So is the embedding,
 * which vLLM pads to a multiple of 64. */
static bool splits(const qd_scheme *scheme, const qd_arch *arch, int32_t size) {
    int32_t padded = (arch->vocabulary + 63) / 64 * 64;
    if (padded % size || arch->heads % size || (arch->kv_heads % size && size % arch->kv_heads))
        return false;
    for (qd_shape shape = {0}; qd_arch_next_shape(arch, &shape);) {
        qd_grid grid = qd_scheme_grid(scheme, arch, shape);
        int64_t part = shape.cols / size;
        if (qd_site_writes_state(shape.site) &&
            (shape.cols % size ||
             (grid.bits && size > 1 && (part % QD_MAX(grid.group, 1) || part * grid.bits % 32))))
            return false;
    }
    return true;
}

json_t *qd_tensor_parallel_sizes(const qd_scheme *scheme, const qd_arch *arch) {
    json_t *sizes = json_array();
    for (int32_t size = 1; size <= 16; size++)
        if (splits(scheme, arch, size))
            json_array_append_new(sizes, json_integer(size));
    return sizes;
}
