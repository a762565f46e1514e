#include "core/plan/offers.h"

#include <assert.h>

#include "core/base/memory.h"
#include "core/export/gguf.h"
#include "core/plan/options.h"
#include "core/plan/settings.h"

/* The bits per weight that a type takes beyond what its error would need at best. Any other type
 * wastes one. */
static const struct {
    const char *prefix;
    double bits;
} wastes[] = {{"IQ2", 0.6},   {"IQ3", 0.6},  {"IQ4_XS", 0.55}, {"IQ4_NL", 0.8},
              {"Q2_K", 0.85}, {"Q3_K", 0.7}, {"Q4_K", 0.7},    {"Q5_K", 0.7},
              {"Q6_K", 0.75}, {"Q4_1", 1.3}, {"Q5_1", 1.3}};

static bool has_narrow_tensor(const qd_arch *arch) {
    QD_EACH_TENSOR (spec, arch)
        if (qd_can_have_grid(spec) && spec->shape.cols % QD_SUPER_BLOCK)
            return true;
    return false;
}

static bool has_wide_tensor(const qd_arch *arch) {
    QD_EACH_TENSOR (spec, arch)
        if (qd_can_have_grid(spec) && spec->shape.cols % QD_SUPER_BLOCK == 0)
            return true;
    return false;
}

/* Below 8 bits, a type with super-blocks beats each with blocks of 32, and IQ4_NL beats Q4_0. */
static int32_t ggml_offers(qd_typed_grid *out, const qd_arch *arch) {
    bool narrow = has_narrow_tensor(arch), wide = has_wide_tensor(arch);
    int32_t count = 0;
    for (const qd_grid_type *type = qd_grid_types; type->name; type++)
        if (type->ggml_block && strcmp(type->name, "Q4_0") != 0 &&
            (type->ggml_block == QD_SUPER_BLOCK ? wide : narrow || type->grid.bits == 8))
            out[count++] = qd_plain_grid(type);
    return count;
}

static int32_t integer_offers(qd_typed_grid *out, const qd_job_options *options,
                              const qd_arch *arch, qd_type type) {
    const qd_artifact_format *format = qd_artifact_format_of(options);
    bool any_group = !qd_job_options_has(options, &options->group_size);
    bool any_symmetry = !qd_job_options_has(options, &options->symmetric);
    int32_t count = 0;
    for (int32_t bits = 2; bits <= 8; bits++) {
        if (format->for_servers && bits > 4 && bits < 8)
            continue;
        QD_AUTOFREE char *name = qd_format("w%da16", bits);
        qd_scheme_request request = {
            .name = name,
            .group = any_group ? QD_LARGEST_GROUP : options->group_size,
            .symmetric =
                any_symmetry ? bits > 3 || !qd_loads_zero_points(format, arch) : options->symmetric,
            .source_type = type};
        do
            out[count++] = qd_scheme_named(request).weights;
        while (any_group && (request.group /= 2) >= QD_SMALLEST_GROUP);
    }
    return count;
}

int32_t qd_offers_of(qd_typed_grid out[QD_MAX_GRIDS], const qd_job_options *options,
                     const qd_arch *arch, qd_type type) {
    int32_t count = qd_artifact_format_of(options)->ggml_types
                        ? ggml_offers(out, arch)
                        : integer_offers(out, options, arch, type);
    assert(count <= QD_MAX_GRIDS);
    return count;
}

static int32_t measured_group(const qd_job_options *options) {
    return qd_job_options_has(options, &options->group_size) ? options->group_size
                                                             : QD_SMALLEST_GROUP;
}

bool qd_offer_is_measured(const qd_job_options *options, qd_typed_grid offer) {
    return offer.type->ggml_block || offer.grid.group == measured_group(options);
}

/* The squared error of integers grows with a group's range, by about an eighth when it doubles. */
static double group_factor(int32_t group, const qd_tensor_spec *spec) {
    return pow((double)(group ? group : spec->shape.cols) / QD_SMALLEST_GROUP, 0.17);
}

double qd_measured_price(const qd_job_options *options, const json_t *prices,
                         const qd_tensor_spec *spec, int32_t part, qd_typed_grid grid) {
    const json_t *parts = json_object_get(prices, qd_first_module(spec).text);
    const json_t *price = json_object_get(json_array_get(parts, (size_t)part), grid.type->name);
    if (!json_is_number(price))
        return NAN;
    if (grid.type->ggml_block)
        return json_number_value(price);
    return json_number_value(price) * group_factor(grid.grid.group, spec) /
           group_factor(measured_group(options), spec);
}

/* How much a whole tensor's error counts, whatever its size, beside that of a layer's queries.
 * These are near the prices that small models have. */
static double role_weight(const qd_arch *arch, const qd_tensor_spec *spec, int32_t part) {
    if (spec->kind != QD_LINEAR)
        return arch->layers * (spec == qd_arch_head(arch) ? 4 : 1);
    if (spec->reads == QD_READS_HIDDEN)
        return 5;
    qd_part_role role = spec->parts[part].role;
    return role == QD_QUERY || role == QD_KEY ? 1 : 2.5;
}

static double wasted_bits(const qd_grid_type *type) {
    for (size_t i = 0; i < QD_COUNT(wastes); i++)
        if (strncmp(type->name, wastes[i].prefix, strlen(wastes[i].prefix)) == 0)
            return wastes[i].bits;
    return 1;
}

double qd_guessed_price(const qd_arch *arch, const qd_tensor_spec *spec, int32_t part,
                        qd_typed_grid grid) {
    double error = grid.type->ggml_block
                       ? pow(4, wasted_bits(grid.type) - qd_gguf_bits_per_weight(grid.type))
                       : pow(4, -grid.grid.bits) * group_factor(grid.grid.group, spec);
    return role_weight(arch, spec, part) * error;
}
