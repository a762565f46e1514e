#include "core/export/shards.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/model/linear.h"
#include "kernels/math/pack.h"

char *qd_shard_path(const char *folder, const qd_arch *arch, int32_t index) {
    return qd_format("%s/model-%05d-of-%05d.safetensors", folder, index + 2,
                     qd_block_count(arch) + 1);
}

/* A shard that is being put together. */
typedef struct {
    const qd_checkpoint *source;
    qd_device *device;
    qd_tensor *tensors;
    size_t count, capacity, owned; /* the names and bytes of the first `owned` are ours */
    json_t *metadata, *replaced;
} shard;

static void add(shard *s, qd_tensor tensor) {
    s->tensors = qd_grow(s->tensors, &s->capacity, s->count + 1, sizeof tensor);
    s->tensors[s->count++] = tensor;
}

/* Returns its bytes, zeroed. `rows` is 0 for a vector. */
static void *add_new(shard *s, const char *module, const char *suffix, const char *dtype,
                     int64_t size, int64_t rows, int64_t cols) {
    void *bytes = QD_NEW(char, QD_MAX(rows, 1) * cols * size);
    add(s, (qd_tensor){qd_format("%s.%s", module, suffix),
                       dtype,
                       rows ? 2 : 1,
                       {rows ? rows : cols, cols},
                       bytes});
    s->owned = s->count;
    return bytes;
}

static void add_matrix(shard *s, const char *module, const char *suffix, qd_type type, qd_mat m) {
    void *bytes =
        add_new(s, module, suffix, qd_type_name(type), qd_type_size(type), m.rows, m.cols);
    s->device->ops->download(bytes, type, m);
}

/* `rows` is 0 for a vector. */
static void add_floats(shard *s, const char *module, const char *suffix, const float *data,
                       int64_t rows, int64_t cols) {
    if (data)
        qd_device_read(s->device, add_new(s, module, suffix, "F32", 4, rows, cols), data,
                       (size_t)(QD_MAX(rows, 1) * cols * 4));
}

/* Zeros are packed like codes, but down each column. */
static void add_zeros(shard *s, const char *module, qd_mat zeros, int bits) {
    int64_t height = qd_packed_words(zeros.rows, bits);
    uint32_t *words = add_new(s, module, "weight_zero_point", "I32", 4, height, zeros.cols);
    QD_AUTOFREE float *values = QD_NEW(float, zeros.rows *zeros.cols);
    QD_AUTOFREE uint8_t *column = QD_NEW(uint8_t, zeros.rows);
    s->device->ops->download(values, QD_F32, zeros);
    for (int64_t group = 0; group < zeros.cols; group++) {
        for (int64_t row = 0; row < zeros.rows; row++)
            column[row] = (uint8_t)values[row * zeros.cols + group];
        for (int64_t word = 0; word < height; word++)
            words[word * zeros.cols + group] = qd_pack_word(column, zeros.rows, bits, word);
    }
}

static void read_zeros(const qd_tensors *tensors, qd_device *device, const char *module,
                       qd_mat zeros, int bits) {
    int64_t height = qd_packed_words(zeros.rows, bits);
    const qd_tensor *tensor =
        qd_tensors_need(tensors, device, qd_tensor_name(module, "weight_zero_point").text,
                        (size_t)(height * zeros.cols * 4));
    const uint32_t *words = tensor->bytes;
    QD_AUTOFREE float *values = QD_NEW(float, zeros.rows *zeros.cols);
    QD_AUTOFREE uint32_t *column = QD_NEW(uint32_t, height);
    for (int64_t group = 0; group < zeros.cols; group++) {
        for (int64_t word = 0; word < height; word++)
            column[word] = words[word * zeros.cols + group];
        for (int64_t row = 0; row < zeros.rows; row++)
            values[row * zeros.cols + group] = (float)qd_unpack_code(column, bits, row);
    }
    device->ops->upload(zeros, values, QD_F32);
}

static void add_module(shard *s, const qd_packed *packed, const qd_slice *slice) {
    const char *module = slice->module.text;
    add_matrix(s, module, "weight_packed", QD_I32,
               qd_mat_rows(packed->words, slice->first, slice->rows));
    add_matrix(s, module, "weight_scale", packed->grid.scale_type,
               qd_mat_rows(packed->scales, slice->first, slice->rows));
    if (packed->zeros.data)
        add_zeros(s, module, qd_mat_rows(packed->zeros, slice->first, slice->rows),
                  packed->grid.bits);
    int64_t *shape = add_new(s, module, "weight_shape", "I64", 8, 0, 2);
    shape[0] = slice->rows;
    shape[1] = packed->cols;
    json_object_set_new(s->replaced, qd_tensor_name(module, "weight").text, json_true());
}

/* What the stack shares goes under its first module, and so does its entry in the metadata. */
static void add_linear(shard *s, const qd_linear *linear) {
    json_t *modules = json_array();
    qd_slice slice;
    for (int i = 0; qd_arch_slice(&slice, &s->source->weights.arch, linear->shape, i); i++) {
        add_module(s, &linear->packed, &slice);
        json_array_append_new(modules, json_string(slice.module.text));
    }
    const char *first = json_string_value(json_array_get(modules, 0));
    qd_transform t = linear->input.transform;
    add_floats(s, first, "transform_scale", t.scale, 0, linear->shape.cols);
    add_floats(s, first, "transform_left", t.left, t.a, t.a);
    add_floats(s, first, "transform_right", t.right, t.c, t.c);
    add_floats(s, first, "input_clips", linear->input.clips, 0, 2);
    qd_grid grid = linear->packed.grid;
    json_auto_t *entry = json_pack("{s:o, s:i, s:i, s:b, s:i}", "modules", modules, "bits",
                                   grid.bits, "group_size", grid.group, "symmetric", grid.symmetric,
                                   "activation_bits", linear->input.grid.bits);
    QD_AUTOFREE char *text = json_dumps(entry, JSON_COMPACT);
    json_object_set_new(s->metadata, first, json_string(text));
}

/* A tensor as a view has it, in the source's type and shape. The embedding and the head, which
 * alone are large, are read a piece at a time. */
static void add_changed(shard *s, const qd_weights *weights, qd_tensor tensor) {
    qd_type type;
    qd_tensor_type(&tensor, &type);
    int64_t rows = tensor.rank > 1 ? tensor.shape[0] : 1, cols = tensor.shape[tensor.rank - 1];
    int64_t piece = qd_tensor_layer(&weights->arch, tensor.name) < 0 ? 4096 : rows;
    char *bytes = QD_NEW(char, tensor.size);
    for (int64_t first = 0; first < rows; first += piece) {
        qd_mark mark = qd_scratch_mark(s->device);
        qd_mat m = qd_scratch(s->device, QD_F32, QD_MIN(piece, rows - first), cols);
        weights->read(weights, s->device, m, tensor.name, (qd_rows){first});
        s->device->ops->download(bytes + first * cols * qd_type_size(type), type, m);
        qd_scratch_rewind(s->device, mark);
    }
    tensor.name = qd_format("%s", tensor.name);
    tensor.bytes = bytes;
    add(s, tensor);
    s->owned = s->count;
}

static void add_unquantized(shard *s, const qd_weights *weights, qd_layer_range range) {
    const qd_arch *arch = &weights->arch;
    const qd_tensors *tensors = &s->source->tensors;
    for (const qd_tensor *t = tensors->items; t < tensors->items + tensors->count; t++) {
        int32_t layer = qd_tensor_layer(arch, t->name);
        if (layer < range.first || layer >= range.first + range.count ||
            json_object_get(s->replaced, t->name))
            continue;
        if (weights == &s->source->weights)
            add(s, *t);
        else if (!qd_tensor_is_derived(t))
            add_changed(s, weights, *t);
    }
    qd_name head = qd_tensor_name(arch->family->modules->head, "weight");
    if (range.first < 0 && !arch->tied && !qd_tensors_find(tensors, head.text)) {
        qd_tensor untied = *qd_tensors_find(
            tensors, qd_tensor_name(arch->family->modules->embedding, "weight").text);
        untied.name = head.text;
        add_changed(s, weights, untied);
    }
}

bool qd_shard_write(qd_device *device, const char *folder, const qd_checkpoint *source,
                    const qd_weights *weights, int32_t index, const qd_block *block,
                    qd_error *err) {
    const qd_arch *arch = &weights->arch;
    shard s = {source, device, .metadata = json_pack("{s:s}", "format", "pt"),
               .replaced = json_object()};
    for (int32_t i = 0; block && i < block->linear_count; i++)
        if (!block->linears[i].weight.data)
            add_linear(&s, &block->linears[i]);
    add_unquantized(&s, weights, block ? qd_block_layers(arch, index) : (qd_layer_range){-1, 1});
    QD_AUTOFREE char *path = qd_shard_path(folder, arch, index);
    bool ok = qd_safetensors_write(path, s.tensors, s.count, s.metadata, err);
    for (size_t i = 0; i < s.owned; i++) {
        free((void *)s.tensors[i].name);
        free((void *)s.tensors[i].bytes);
    }
    for (size_t i = s.owned; i < s.count; i++)
        qd_mapping_evict(s.tensors[i].bytes, s.tensors[i].size);
    free(s.tensors);
    json_decref(s.metadata);
    json_decref(s.replaced);
    return ok;
}

static json_t *find_entry(const qd_tensors *tensors, const char *module) {
    size_t i;
    json_t *header;
    json_array_foreach (tensors->headers, i, header) {
        const char *text = qd_json_string(json_object_get(header, "__metadata__"), module);
        if (text)
            return json_loads(text, 0, NULL);
    }
    return NULL;
}

/* NULL if it is not there. *rows gets its first dimension. */
static float *read_floats(const qd_checkpoint *artifact, qd_arena *arena, const char *module,
                          const char *suffix, int32_t *rows) {
    const qd_tensor *tensor =
        qd_tensors_find(&artifact->tensors, qd_tensor_name(module, suffix).text);
    if (tensor && rows)
        *rows = (int32_t)tensor->shape[0];
    return tensor ? qd_arena_copy(arena, tensor->bytes, tensor->size) : NULL;
}

bool qd_shards_read_packed(const qd_weights *self, qd_arena *arena, qd_linear *linear) {
    const qd_checkpoint *artifact = (const qd_checkpoint *)self;
    qd_slice slice;
    qd_arch_slice(&slice, &self->arch, linear->shape, 0);
    const char *module = slice.module.text;
    json_auto_t *entry = find_entry(&artifact->tensors, module);
    if (!entry)
        return false;
    qd_quantizer *input = &linear->input;
    qd_transform *t = &input->transform;
    input->grid = qd_activation_grid((int32_t)qd_json_integer(entry, "activation_bits"));
    input->clips = read_floats(artifact, arena, module, "input_clips", NULL);
    t->scale = read_floats(artifact, arena, module, "transform_scale", NULL);
    t->left = read_floats(artifact, arena, module, "transform_left", &t->a);
    t->right = read_floats(artifact, arena, module, "transform_right", &t->c);
    qd_grid grid = {(int32_t)qd_json_integer(entry, "bits"),
                    (int32_t)qd_json_integer(entry, "group_size"),
                    qd_json_flag(entry, "symmetric")};
    qd_packed packed = linear->packed = qd_packed_new(arena, linear->shape, grid);
    for (int i = 0; qd_arch_slice(&slice, &self->arch, linear->shape, i); i++) {
        self->read(self, arena->device, qd_mat_rows(packed.words, slice.first, slice.rows),
                   qd_tensor_name(module, "weight_packed").text, (qd_rows){0});
        self->read(self, arena->device, qd_mat_rows(packed.scales, slice.first, slice.rows),
                   qd_tensor_name(module, "weight_scale").text, (qd_rows){0});
        if (packed.zeros.data)
            read_zeros(&artifact->tensors, arena->device, module,
                       qd_mat_rows(packed.zeros, slice.first, slice.rows), grid.bits);
    }
    return true;
}

qd_block *qd_shard_load(qd_device *device, const char *folder, const qd_checkpoint *source,
                        int32_t index, qd_error *err) {
    QD_AUTOFREE char *path = qd_shard_path(folder, &source->weights.arch, index);
    qd_checkpoint part = {source->weights};
    part.weights.read_packed = qd_shards_read_packed;
    qd_block *block = NULL;
    if (qd_tensors_add_file(&part.tensors, path, err)) {
        block = qd_block_load(device, &part.weights, index);
        block->arch = &source->weights.arch;
    }
    qd_tensors_close(&part.tensors);
    return block;
}
