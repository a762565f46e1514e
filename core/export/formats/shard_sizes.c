/* This follows ../packed.c and ../shards.c. It is exact but for the digits of offsets in headers, a
 * few bytes of padding, and layouts other than that of packed integers. */
#include "core/export/formats/shard_sizes.h"

#include <sys/stat.h>

#include "core/base/memory.h"
#include "kernels/math/pack.h"

#define LENGTH(literal) ((int64_t)sizeof(literal) - 1)

/* Of a file: the header's length and padding, and its text beside the entries. */
static const int64_t frame_bytes = 8 + 7 + LENGTH("{\"__metadata__\":{\"format\":\"pt\"}}");
/* The most by which another layout's names exceed those of packed integers, in one module. */
enum { LONGER_NAMES = 24, MOST_DIGITS = 16 };

static int64_t digits(int64_t number) {
    int64_t count = 1;
    while (number /= 10)
        count++;
    return count;
}

/* Of an offset in the shard of a layer, or of QD_NO_LAYER. No grid takes twice a float's bytes. */
static int64_t offset_digits(const qd_export *export, int32_t layer) {
    const qd_block_spec *block = export->arch->blocks;
    if (layer < 0 || layer >= export->arch->layers)
        return MOST_DIGITS;
    while (layer >= block->first_layer + block->layer_count)
        block++;
    int64_t values = 0;
    QD_EACH_TENSOR (spec, block)
        values += spec->shape.rows * QD_MAX(spec->shape.cols, 1);
    return digits(2 * values * qd_type_size(export->source->type));
}

/* With its entry in the header. */
static int64_t tensor_bytes(const qd_tensor *t, int64_t offset_length) {
    int64_t values = 1, bytes = LENGTH(",\"\":{\"dtype\":\"\",\"shape\":[],\"data_offsets\":[,]}");
    for (int i = 0; i < t->rank; i++) {
        values *= t->shape[i];
        bytes += digits(t->shape[i]) + (i > 0);
    }
    return bytes + (int64_t)(strlen(t->name) + strlen(t->dtype)) + 2 * offset_length +
           values * (int64_t)qd_dtype_size(t->dtype);
}

/* `rows` is 0 for a vector. */
static int64_t member_bytes(const qd_module *module, const char *suffix, const char *dtype,
                            int64_t rows, int64_t cols, int64_t offset_length) {
    qd_name name = qd_tensor_name(module->name.text, suffix);
    qd_tensor t = {.name = name.text,
                   .dtype = dtype,
                   .rank = rows ? 2 : 1,
                   .shape = {rows ? rows : cols, cols}};
    return tensor_bytes(&t, offset_length);
}

/* With its name in its band's list of modules. */
static int64_t packed_bytes(const qd_module *m, qd_grid grid, int64_t cols, int64_t offset_length) {
    int64_t groups = cols / qd_grid_group(grid, cols);
    bool small = grid.scaling == QD_E4M3_SCALE || grid.scaling == QD_POWER_SCALE;
    int64_t bytes = member_bytes(m, "weight_packed", "I32", m->rows,
                                 qd_packed_words(cols, grid.bits), offset_length) +
                    member_bytes(m, "weight_scale", small ? "U8" : qd_type_name(grid.scale_type),
                                 m->rows, groups, offset_length) +
                    member_bytes(m, "weight_shape", "I64", 0, 2, offset_length);
    if (!grid.symmetric)
        bytes += member_bytes(m, "weight_zero_point", "I32", qd_packed_words(m->rows, grid.bits),
                              groups, offset_length);
    return bytes + LENGTH("\\\"\\\",") + (int64_t)strlen(m->name.text) +
           (qd_grid_is_float(grid) ? LONGER_NAMES : 0);
}

/* Its entry in the shard's metadata, but for its modules' names. */
static int64_t band_bytes(const char *first_module, qd_grid grid) {
    return LENGTH(
               ",\"\":\"{\\\"modules\\\":[],\\\"layout\\\":\\\"pack-quantized\\\",\\\"bits\\\":8,"
               "\\\"group_size\\\":,\\\"symmetric\\\":false,\\\"activation_bits\\\":0}\"") +
           (int64_t)strlen(first_module) + digits(grid.group);
}

int64_t qd_sharded_part_bytes(const qd_export *export, const qd_tensor_spec *spec, int32_t part) {
    const qd_typed_grid *parts = export->assignment->tensors[spec->index].parts;
    int64_t bytes = 0, cols = spec->shape.cols, offset_length = offset_digits(export, spec->layer);
    for (qd_module m = {0}; qd_next_module(&m, spec);)
        if (m.part == part)
            bytes += parts[part].type
                         ? packed_bytes(&m, parts[part].grid, cols, offset_length)
                         : member_bytes(&m, spec->suffix,
                                        qd_stored_dtype(export->source, spec, part, m.expert),
                                        m.rows, cols, offset_length);
    if (parts[part].type && (!part || !qd_grids_equal(parts[part - 1], parts[part])))
        bytes += band_bytes(qd_part_module(spec, part, 0).text, parts[part].grid);
    return bytes;
}

/* Tensors that the model does not use lie in safetensors files too. */
static int64_t carried_bytes(const qd_checkpoint *source) {
    int64_t bytes = source->unused.count ? frame_bytes : 0;
    for (size_t i = 0; i < source->unused.count; i++)
        bytes += tensor_bytes(&source->unused.items[i], MOST_DIGITS);
    size_t i;
    const json_t *path;
    json_array_foreach (source->side_files, i, path) {
        struct stat status;
        bytes += stat(json_string_value(path), &status) == 0 ? status.st_size : 0;
    }
    return bytes;
}

int64_t qd_sharded_other_bytes(const qd_export *export, int64_t total, qd_error *err) {
    (void)total;
    (void)err;
    const qd_arch *arch = export->arch;
    json_auto_t *matrices = json_object();
    QD_EACH_TENSOR (spec, arch)
        for (qd_module m = {0}; qd_is_stored(arch, spec) && qd_next_module(&m, spec);)
            json_object_set(matrices, qd_tensor_name(m.name.text, spec->suffix).text, json_true());
    int64_t bytes = (arch->block_count + 1) * frame_bytes + carried_bytes(export->source);
    const qd_tensors *tensors = &export->source->tensors;
    for (const qd_tensor *t = tensors->items; t < tensors->items + tensors->count; t++)
        if (!json_object_get(matrices, t->name))
            bytes += tensor_bytes(t, offset_digits(export, qd_tensor_layer(arch, t->name)));
    return bytes;
}
