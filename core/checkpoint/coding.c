#include "core/checkpoint/coding.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/checkpoint/checkpoint.h"

bool qd_coding_check_config(const json_t *quantization, qd_error *err) {
    if (!qd_json_is(quantization, "quant_method", "fp8") &&
        !qd_json_is(quantization, "quant_method", "compressed-tensors"))
        return qd_fail(err, QD_INVALID,
                       "config.json's quantization_config shows that this model is already "
                       "quantized, and not as fp8 or compressed-tensors. Upload the original.");
    return !json_object_size(json_object_get(quantization, "transform_config")) ||
           qd_fail(err, QD_INVALID,
                   "This model is already quantized with a transform_config, which quantd cannot "
                   "undo. Upload the original.");
}

static bool is(const qd_tensor *tensor, const char *dtype) {
    return strcmp(tensor->dtype, dtype) == 0;
}

char *qd_coded_module(const char *name, const qd_tensor *tensor) {
    /* Those from weight_shape on say nothing of the weight's values, and are dropped. */
    static const char *const parts[] = {"weight_packed",    "weight_scale",
                                        "weight_scale_inv", "weight_zero_point",
                                        "weight_g_idx",     "weight_global_scale",
                                        "weight_shape",     "input_scale",
                                        "input_zero_point", "input_global_scale",
                                        "activation_scale", "output_scale",
                                        "q_scale",          "k_scale",
                                        "v_scale",          "kv_scale"};
    const char *dot = strrchr(name, '.');
    bool coded = dot && strcmp(dot, ".weight") == 0 && qd_dtype_size(tensor->dtype) == 1;
    for (size_t i = 0; dot && i < QD_COUNT(parts); i++)
        coded |= strcmp(dot + 1, parts[i]) == 0;
    return coded ? qd_format("%.*s", (int)(dot - name), name) : NULL;
}

static int64_t count_of(const qd_tensor *tensor) {
    return tensor->size ? (int64_t)(tensor->size / qd_dtype_size(tensor->dtype)) : 0;
}

static bool has_shape(const qd_tensor *tensor, int64_t rows, int64_t cols) {
    return tensor->rank == 2 && tensor->shape[0] == rows && tensor->shape[1] == cols;
}

static float e4m3(uint8_t byte) {
    return (byte & 127) == 127 ? NAN : qd_bits_code(QD_E4M3, byte);
}

/* A file's bytes need not be aligned. */
static uint32_t word_at(const qd_tensor *tensor, int64_t index) {
    uint32_t word;
    memcpy(&word, (const char *)tensor->bytes + 4 * index, 4);
    return word;
}

/* Of scales, or of zeros that are not packed. An unsigned byte is a power of two. */
static float value_at(const qd_tensor *tensor, int64_t index) {
    const uint8_t *bytes = tensor->bytes;
    if (is(tensor, "F32")) {
        float value;
        memcpy(&value, bytes + 4 * index, 4);
        return value;
    }
    if (is(tensor, "BF16") || is(tensor, "F16")) {
        uint16_t half = (uint16_t)(bytes[2 * index] | bytes[2 * index + 1] << 8);
        return is(tensor, "F16") ? qd_f16_widen(half) : qd_bf16_widen(half);
    }
    return is(tensor, "F8_E4M3") ? e4m3(bytes[index])
           : is(tensor, "U8")    ? ldexpf(1, bytes[index] - 127)
           : is(tensor, "I8")    ? (float)(int8_t)bytes[index]
                                 : NAN;
}

/* Code number `index` of those that lie end to end, from the low bit up, in the words first,
 * first + stride and so on. */
static uint32_t packed_at(const qd_tensor *tensor, int64_t first, int64_t stride, int32_t bits,
                          int64_t index) {
    int64_t word = first + index * bits / 32 * stride, shift = index * bits % 32;
    uint32_t code = word_at(tensor, word) >> shift;
    if (shift + bits > 32)
        code |= word_at(tensor, word + stride) << (32 - shift);
    return code & ((1U << bits) - 1);
}

static qd_tensor part_of(const qd_tensors *parts, const char *module, const char *name) {
    QD_AUTOFREE char *whole = qd_format("%s.%s", module, name);
    const qd_tensor *found = qd_tensors_find(parts, whole);
    return found ? *found : (qd_tensor){.dtype = ""};
}

bool qd_coded_shape(const qd_tensors *parts, const char *module, json_int_t *rows,
                    json_int_t *cols) {
    qd_tensor packed = part_of(parts, module, "weight_packed");
    qd_tensor codes = packed.bytes ? packed : part_of(parts, module, "weight");
    qd_tensor shape = part_of(parts, module, "weight_shape");
    *rows = codes.shape[0];
    *cols = codes.shape[1] * (packed.bytes ? 2 : 1);
    if (is(&codes, "I32")) /* the second number's low word */
        *cols =
            count_of(&shape) == 2 && shape.size >= 8 ? word_at(&shape, (int64_t)shape.size / 8) : 0;
    return codes.rank == 2 && *rows > 0 && *cols > 0;
}

/* Bytes are one code, or two 4-bit floats. Words are integers, packed with half their range added.
 */
static bool fit_codes(qd_coding *c, int64_t rows, int64_t cols, bool packed) {
    bool floats = is(&c->codes, packed ? "U8" : "F8_E4M3");
    if (!floats && !is(&c->codes, packed ? "I32" : "I8"))
        return false;
    c->bits = !packed ? 8 : floats ? 4 : (int32_t)QD_MIN(count_of(&c->codes) / rows * 32 / cols, 8);
    for (int32_t code = 0; c->bits && code < 1 << c->bits; code++)
        c->levels[code] = floats ? (packed ? qd_bits_code(QD_E2M1, code) : e4m3((uint8_t)code))
                                 : (float)(packed ? code - (1 << (c->bits - 1)) : (int8_t)code);
    int64_t unit = 8 * (int64_t)qd_dtype_size(c->codes.dtype);
    return c->bits && has_shape(&c->codes, rows, qd_ceil_div(cols * c->bits, unit));
}

/* [rows, cols], or NULL. Only the config tells a block's size where the last ones are smaller. */
static const json_t *stated_block(const json_t *quantization) {
    const json_t *block = json_object_get(quantization, "weight_block_size"), *group;
    const char *name;
    json_object_foreach (json_object_get(quantization, "config_groups"), name, group)
        if (!json_is_array(block))
            block = json_object_get(json_object_get(group, "weights"), "block_structure");
    return block;
}

static bool fit_scales(qd_coding *c, int64_t rows, int64_t cols, const json_t *block) {
    if (!count_of(&c->scales) || c->scales.rank > 2)
        return false;
    int64_t down = c->scales.rank ? c->scales.shape[0] : 1;
    c->scale_cols = count_of(&c->scales) / down;
    c->block_rows = json_integer_value(json_array_get(block, 0));
    c->block_cols = json_integer_value(json_array_get(block, 1));
    if (QD_MIN(c->block_rows, c->block_cols) > 0 &&
        QD_MAX(c->block_rows, c->block_cols) < INT32_MAX &&
        has_shape(&c->scales, qd_ceil_div(rows, c->block_rows), qd_ceil_div(cols, c->block_cols)))
        return true;
    c->block_rows = rows / down;
    c->block_cols = cols / c->scale_cols;
    return rows % down == 0 && cols % c->scale_cols == 0;
}

/* In words, zeros are packed down each column. */
static bool fit_zeros(const qd_coding *c) {
    int64_t down = count_of(&c->scales) / c->scale_cols;
    if (is(&c->zeros, "I32"))
        return has_shape(&c->zeros, qd_ceil_div(down * c->bits, 32), c->scale_cols);
    return !c->zeros.bytes || count_of(&c->zeros) == count_of(&c->scales);
}

/* GPTQ may have put each column into any group. */
static bool fit_groups(const qd_coding *c, int64_t cols) {
    bool fits = !c->groups.bytes || (is(&c->groups, "I32") && count_of(&c->groups) == cols);
    for (int64_t j = 0; fits && c->groups.bytes && j < cols; j++)
        fits = word_at(&c->groups, j) < c->scale_cols;
    return fits;
}

qd_coding *qd_coding_new(const qd_tensors *parts, const char *module, const int64_t shape[2],
                         const json_t *quantization, qd_error *err) {
    qd_tensor packed = part_of(parts, module, "weight_packed");
    qd_tensor tiles = part_of(parts, module, "weight_scale_inv"); /* it multiplies, all the same */
    qd_tensor global = part_of(parts, module, "weight_global_scale");
    qd_coding c = {.codes = packed.bytes ? packed : part_of(parts, module, "weight"),
                   .scales = tiles.bytes ? tiles : part_of(parts, module, "weight_scale"),
                   .zeros = part_of(parts, module, "weight_zero_point"),
                   .groups = part_of(parts, module, "weight_g_idx"),
                   .global_scale = global.size ? value_at(&global, 0) : 1};
    const char *misfit =
        !fit_codes(&c, shape[0], shape[1], packed.bytes) ? "codes"
        : !fit_scales(&c, shape[0], shape[1], stated_block(quantization)) || count_of(&global) > 1
            ? "scales"
        : !fit_zeros(&c)            ? "zero points"
        : !fit_groups(&c, shape[1]) ? "group numbers"
                                    : NULL;
    if (!misfit)
        return memcpy(QD_NEW(qd_coding, 1), &c, sizeof c);
    qd_error_set(err, QD_INVALID,
                 "%s is already quantized, but its %s are missing or in a form that quantd does "
                 "not know. Upload the original, in bf16, fp16 or fp32.",
                 module, misfit);
    return NULL;
}

static float zero_at(const qd_coding *c, int64_t row, int64_t col) {
    if (is(&c->zeros, "I32"))
        return c->levels[packed_at(&c->zeros, col, c->scale_cols, c->bits, row)];
    return c->zeros.bytes ? value_at(&c->zeros, row * c->scale_cols + col) : 0;
}

bool qd_coding_is_finite(const qd_coding *c) {
    bool finite = true;
    for (int64_t i = 0; i < count_of(&c->scales); i++)
        finite &= isfinite(value_at(&c->scales, i) / c->global_scale +
                           zero_at(c, i / c->scale_cols, i % c->scale_cols)) != 0;
    const uint8_t *codes = c->codes.bytes;
    uint8_t largest = 0;
    for (size_t i = 0, size = is(&c->codes, "F8_E4M3") ? c->codes.size : 0; i < size; i++)
        largest = QD_MAX(largest, (uint8_t)(codes[i] & 127));
    qd_mapping_evict(codes, c->codes.size);
    return finite && !isnan(e4m3(largest));
}

static void read_levels(float *values, const qd_coding *c, int64_t row, int64_t cols) {
    const uint8_t *bytes =
        (const uint8_t *)c->codes.bytes + (size_t)row * (c->codes.size / (size_t)c->codes.shape[0]);
    if (c->bits == 8)
        for (int64_t j = 0; j < cols; j++)
            values[j] = c->levels[bytes[j]];
    else if (c->bits == 4)
        for (int64_t j = 0; j < cols; j++)
            values[j] = c->levels[bytes[j / 2] >> j % 2 * 4 & 15];
    else
        for (int64_t j = 0; j < cols; j++)
            values[j] = c->levels[packed_at(&c->codes, row * c->codes.shape[1], 1, c->bits, j)];
}

void qd_coding_decode(void *into, qd_type type, const qd_coding *c, qd_rows rows, int64_t count,
                      int64_t cols) {
    QD_AUTOFREE float *values = QD_NEW(float, cols);
    QD_AUTOFREE float *scales = QD_NEW(float, c->scale_cols);
    QD_AUTOFREE float *zeros = QD_NEW(float, c->scale_cols);
    QD_AUTOFREE uint32_t *groups = QD_NEW(uint32_t, cols);
    for (int64_t j = 0; j < cols; j++)
        groups[j] = c->groups.bytes ? word_at(&c->groups, j) : (uint32_t)(j / c->block_cols);
    for (int64_t i = 0, band = -1; i < count; i++) {
        int64_t row = rows.list ? rows.list[i] : rows.first + i;
        for (int64_t g = 0; band != row / c->block_rows && g < c->scale_cols; g++) {
            scales[g] =
                value_at(&c->scales, row / c->block_rows * c->scale_cols + g) / c->global_scale;
            zeros[g] = zero_at(c, row / c->block_rows, g);
        }
        band = row / c->block_rows;
        read_levels(values, c, row, cols);
        for (int64_t j = 0; j < cols; j++)
            qd_store_value(into, type, i * cols + j,
                           (values[j] - zeros[groups[j]]) * scales[groups[j]]);
    }
    size_t row_size = c->codes.size / (size_t)c->codes.shape[0];
    if (!rows.list)
        qd_mapping_evict((const char *)c->codes.bytes + (size_t)rows.first * row_size,
                         (size_t)count * row_size);
}

void *qd_coding_decode_all(const qd_tensor *tensor) {
    qd_type type;
    qd_tensor_type(tensor, &type);
    char *bytes = QD_NEW(char, tensor->size);
    qd_coding_decode(bytes, type, tensor->coding, (qd_rows){0}, tensor->shape[0], tensor->shape[1]);
    return bytes;
}
