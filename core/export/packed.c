#include "core/export/packed.h"

#include <assert.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/model/linear.h"
#include "kernels/math/pack.h"

void *qd_tensor_list_add(qd_tensor_list *list, const char *name, const char *dtype, int64_t rows,
                         int64_t cols) {
    size_t size = (size_t)(QD_MAX(rows, 1) * cols) * qd_dtype_size(dtype);
    void *bytes = qd_alloc(size, 1);
    list->items = qd_grow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
    list->items[list->count++] = (qd_tensor){qd_format("%s", name),      dtype, rows ? 2 : 1,
                                             {rows ? rows : cols, cols}, bytes, size};
    return bytes;
}

void qd_tensor_list_free(qd_tensor_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        free((void *)list->items[i].name);
        free((void *)list->items[i].bytes);
    }
    free(list->items);
}

typedef struct {
    const char *name;
    const char *codes, *codes_dtype; /* the tensor that holds the bit streams */
    const char *scales_dtype;        /* NULL for a float type */
} layout;

/* Integer weights of integer activations are signed bytes to compressed-tensors. */
enum { SIGNED_BYTES = QD_MXFP4_LAYOUT + 1 };

static const layout layouts[] = {
    [QD_PACKED_LAYOUT] = {"pack-quantized", "weight_packed", "I32", NULL},
    [QD_FP8_LAYOUT] = {"float-quantized", "weight", "F8_E4M3", NULL},
    [QD_NVFP4_LAYOUT] = {"nvfp4-pack-quantized", "weight_packed", "U8", "F8_E4M3"},
    [QD_MXFP4_LAYOUT] = {"mxfp4-pack-quantized", "weight_packed", "U8", "U8"},
    [SIGNED_BYTES] = {"int-quantized", "weight", "I8", NULL},
};

static const layout *layout_of(const qd_grid_type *weights, qd_grid activations) {
    bool bytes = weights->layout == QD_PACKED_LAYOUT && activations.bits && activations.full_range;
    return &layouts[bytes ? SIGNED_BYTES : (int)weights->layout];
}

const char *qd_layout_name(const qd_grid_type *weights, qd_grid activations) {
    return layout_of(weights, activations)->name;
}

/* One module of a stack, on its way to or from its tensors. */
typedef struct {
    qd_device *device;
    const layout *layout;
    const char *name;
    qd_packed packed;
    qd_tensor_list *written;
    const qd_tensors *stored;
} module;

/* A tensor's bytes: new ones to fill when writing, and the stored ones when reading. */
static void *bytes_of(const module *m, const char *suffix, const char *dtype, int64_t rows,
                      int64_t cols) {
    qd_name name = qd_tensor_name(m->name, suffix);
    if (m->written)
        return qd_tensor_list_add(m->written, name.text, dtype, rows, cols);
    size_t size = (size_t)(QD_MAX(rows, 1) * cols) * qd_dtype_size(dtype);
    return (void *)qd_tensors_need(m->stored, m->device, name.text, size)->bytes;
}

static void move_matrix(const module *m, const char *suffix, qd_type type, qd_mat matrix) {
    if (m->written)
        m->device->ops->download(bytes_of(m, suffix, qd_type_name(type), matrix.rows, matrix.cols),
                                 type, matrix);
    else
        qd_tensors_read(m->stored, m->device, matrix, qd_tensor_name(m->name, suffix).text,
                        (qd_rows){0});
}

/* Byte layouts drop the padding of each row's last word, and signed bytes flip the top bit. */
static void move_codes(const module *m) {
    qd_mat words = m->packed.words;
    if (m->layout == &layouts[QD_PACKED_LAYOUT]) {
        move_matrix(m, m->layout->codes, QD_I32, words);
        return;
    }
    int64_t width = m->packed.cols * m->packed.grid.bits / 8;
    uint8_t *bytes = bytes_of(m, m->layout->codes, m->layout->codes_dtype, words.rows, width);
    uint8_t flip = m->layout == &layouts[SIGNED_BYTES] ? 0x80 : 0;
    QD_AUTOFREE uint8_t *padded = QD_NEW(uint8_t, words.rows * words.cols * 4);
    if (m->written)
        m->device->ops->download(padded, QD_I32, words);
    for (int64_t row = 0; row < words.rows; row++) {
        uint8_t *tight = bytes + row * width, *loose = padded + row * words.cols * 4;
        uint8_t *to = m->written ? tight : loose, *from = m->written ? loose : tight;
        for (int64_t j = 0; j < width; j++)
            to[j] = from[j] ^ flip;
    }
    if (!m->written)
        m->device->ops->upload(words, padded, QD_I32);
}

static void move_scales(const module *m) {
    qd_mat scales = m->packed.scales;
    if (!m->layout->scales_dtype) {
        move_matrix(m, "weight_scale", m->packed.grid.scale_type, scales);
        return;
    }
    bool power = m->packed.grid.scaling == QD_POWER_SCALE;
    float *global = power ? NULL : bytes_of(m, "weight_global_scale", "F32", 0, 1);
    uint8_t *bytes = bytes_of(m, "weight_scale", m->layout->scales_dtype, scales.rows, scales.cols);
    QD_AUTOFREE float *values = QD_NEW(float, scales.rows *scales.cols);
    if (!m->written) {
        for (int64_t i = 0; i < scales.rows * scales.cols; i++)
            values[i] =
                global ? qd_bits_code(QD_E4M3, bytes[i]) / *global : ldexpf(1, bytes[i] - 127);
        m->device->ops->upload(scales, values, QD_F32);
        return;
    }
    m->device->ops->download(values, QD_F32, scales);
    if (global)
        *global = 1 / m->packed.grid.unit;
    for (int64_t i = 0; i < scales.rows * scales.cols; i++)
        bytes[i] = (uint8_t)(global ? qd_code_bits(QD_E4M3, values[i] * *global)
                                    : ilogbf(values[i]) + 127);
}

/* Zeros are packed like codes, but down each column. */
static void move_zeros(const module *m) {
    qd_mat zeros = m->packed.zeros;
    int bits = m->packed.grid.bits;
    int64_t height = qd_packed_words(zeros.rows, bits);
    uint32_t *words = bytes_of(m, "weight_zero_point", "I32", height, zeros.cols);
    QD_AUTOFREE float *values = QD_NEW(float, zeros.rows *zeros.cols);
    QD_AUTOFREE uint8_t *codes = QD_NEW(uint8_t, zeros.rows);
    QD_AUTOFREE uint32_t *column = QD_NEW(uint32_t, height);
    if (m->written)
        m->device->ops->download(values, QD_F32, zeros);
    for (int64_t group = 0; m->written && group < zeros.cols; group++) {
        for (int64_t row = 0; row < zeros.rows; row++)
            codes[row] = (uint8_t)values[row * zeros.cols + group];
        for (int64_t word = 0; word < height; word++)
            words[word * zeros.cols + group] = qd_pack_word(codes, zeros.rows, bits, word);
    }
    for (int64_t group = 0; !m->written && group < zeros.cols; group++) {
        for (int64_t word = 0; word < height; word++)
            column[word] = words[word * zeros.cols + group];
        for (int64_t row = 0; row < zeros.rows; row++)
            values[row * zeros.cols + group] = (float)qd_unpack_code(column, bits, row);
    }
    if (!m->written)
        m->device->ops->upload(zeros, values, QD_F32);
}

static void move_module(const module *m) {
    if (m->device->count) {
        m->device->ops->upload(m->packed.words, NULL, QD_I32);
        return;
    }
    move_codes(m);
    move_scales(m);
    /* Fractions of zeros are only ever stored on the way to a GGUF file. */
    if (m->packed.zeros.data && m->packed.grid.ggml)
        move_matrix(m, "weight_zeros", QD_F32, m->packed.zeros);
    else if (m->packed.zeros.data)
        move_zeros(m);
    if (m->written && m->layout == &layouts[QD_PACKED_LAYOUT])
        memcpy(bytes_of(m, "weight_shape", "I64", 0, 2),
               (int64_t[]){m->packed.words.rows, m->packed.cols}, 16);
}

/* `rows` is 0 for a vector. */
static void store_floats(const module *m, const char *suffix, const float *data, int64_t rows,
                         int64_t cols) {
    if (data)
        qd_device_read(m->device, bytes_of(m, suffix, "F32", rows, cols), data,
                       (size_t)(QD_MAX(rows, 1) * cols * 4));
}

/* Of a linear that is held. Adds the names of the band's modules to `names`, if that is given. */
static void move_band(module m, const qd_linear *linear, const qd_band *band, json_t *names) {
    for (qd_module own = {0}; qd_linear_next_module(&own, linear);) {
        if (own.first < band->first || own.first >= band->first + band->packed.words.rows)
            continue;
        m.name = own.name.text;
        m.packed = qd_linear_packed_rows(linear, own.first, own.rows);
        move_module(&m);
        if (names)
            json_array_append_new(names, json_string(m.name));
    }
}

/* Each band repeats the input's tensors, so that a loader can take it for a stack of its own. */
json_t *qd_packed_store(qd_tensor_list *list, qd_device *device, const qd_linear *linear,
                        const qd_band *band) {
    assert(linear->band_count == 1 || !linear->output_offset);
    qd_grid grid = band->packed.grid;
    module m = {
        .device = device, .layout = layout_of(band->type, linear->input.grid), .written = list};
    json_t *modules = json_array();
    qd_mark mark = qd_scratch_mark(device);
    for (int32_t expert = 0; expert < linear->shape.experts; expert++) {
        qd_linear own = qd_linear_group(linear, &device->scratch, expert, 1);
        move_band(m, &own, &own.bands[band - linear->bands], modules);
        qd_scratch_rewind(device, mark);
    }
    m.name = json_string_value(json_array_get(modules, 0));
    qd_transform t = linear->input.transform;
    store_floats(&m, "transform_scale", t.scale, 0, linear->shape.cols);
    store_floats(&m, "transform_left", t.left, t.a, t.a);
    store_floats(&m, "transform_right", t.right, t.c, t.c);
    store_floats(&m, "input_offset", linear->input_offset, 0, linear->shape.cols);
    store_floats(&m, "output_offset", linear->output_offset, 0, linear->shape.rows);
    store_floats(&m, "input_clips", linear->input.clips, 0, 2);
    return json_pack("{s:o, s:s, s:i, s:i, s:b, s:i, s:s*}", "modules", modules, "layout",
                     m.layout->name, "bits", grid.bits, "group_size", grid.group, "symmetric",
                     grid.symmetric, "activation_bits", linear->input.grid.bits, "type",
                     band->type->ggml_block ? band->type->name : NULL);
}

/* NULL if it is not there. *rows gets its first dimension. */
static float *restore_floats(const module *m, qd_arena *arena, const char *suffix, int32_t *rows) {
    const qd_tensor *tensor = qd_tensors_find(m->stored, qd_tensor_name(m->name, suffix).text);
    if (tensor && rows)
        *rows = (int32_t)tensor->shape[0];
    return tensor ? qd_arena_copy(arena, tensor->bytes, tensor->size) : NULL;
}

/* ggml's types, which are stored so only on the way to a GGUF file, go by name. */
static qd_typed_grid grid_of(const json_t *entry, const layout *stored) {
    const qd_grid_type *type = qd_grid_type_named(qd_json_string(entry, "type"));
    qd_grid input = {.bits = 8, .full_range = stored == &layouts[SIGNED_BYTES]};
    for (const qd_grid_type *other = qd_grid_types; !type && other->name; other++)
        if (layout_of(other, input) == stored && other->grid.bits == qd_json_integer(entry, "bits"))
            type = other;
    qd_typed_grid grid = type ? qd_plain_grid(type) : (qd_typed_grid){0};
    grid.grid.group = (int32_t)qd_json_integer(entry, "group_size");
    grid.grid.symmetric = qd_json_flag(entry, "symmetric");
    return grid;
}

static int64_t rows_of(const qd_linear *linear, const json_t *entry) {
    if (qd_is_routed(linear->spec))
        return linear->shape.rows;
    int64_t rows = 0;
    json_t *names = json_object_get(entry, "modules"), *name;
    size_t i;
    for (qd_module own = {0}; qd_next_module(&own, linear->spec);)
        json_array_foreach (names, i, name)
            rows += strcmp(json_string_value(name), own.name.text) == 0 ? own.rows : 0;
    return rows;
}

void qd_packed_restore(qd_linear *linear, qd_arena *arena, const qd_tensors *stored,
                       const json_t *entry) {
    module m = {
        .device = arena->device, .layout = &layouts[QD_COUNT(layouts) - 1], .stored = stored};
    while (m.layout > layouts && !qd_json_is(entry, "layout", m.layout->name))
        m.layout--;
    qd_typed_grid grid = grid_of(entry, m.layout);
    if (!grid.type)
        arena->device->fault(false, "a shard has a grid that quantd does not know");
    const qd_band *band = qd_linear_add_band(linear, arena, grid, rows_of(linear, entry));
    if (linear->place == QD_HELD)
        move_band(m, linear, band, NULL);
    if (linear->band_count > 1)
        return;
    m.name = json_string_value(json_array_get(json_object_get(entry, "modules"), 0));
    qd_quantizer *input = &linear->input;
    input->grid = (qd_grid){.bits = (int32_t)qd_json_integer(entry, "activation_bits"),
                            .symmetric = true,
                            .full_range = m.layout == &layouts[SIGNED_BYTES],
                            .levels = qd_grid_is_float(grid.grid) ? grid.grid.levels : QD_INTEGERS};
    linear->input_offset = restore_floats(&m, arena, "input_offset", NULL);
    linear->output_offset = restore_floats(&m, arena, "output_offset", NULL);
    input->clips = restore_floats(&m, arena, "input_clips", NULL);
    input->transform.scale = restore_floats(&m, arena, "transform_scale", NULL);
    input->transform.left = restore_floats(&m, arena, "transform_left", &input->transform.a);
    input->transform.right = restore_floats(&m, arena, "transform_right", &input->transform.c);
}

void qd_packed_restore_group(const qd_linear *group, qd_device *device, const qd_tensors *stored) {
    module m = {.device = device,
                .layout = layout_of(group->bands->type, group->input.grid),
                .stored = stored};
    move_band(m, group, group->bands, NULL);
}
