#include "core/export/shards.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/packed.h"

char *qd_shard_path(const char *folder, const qd_arch *arch, int32_t index) {
    return qd_format("%s/model-%05d-of-%05d.safetensors", folder, index + 2, arch->block_count + 1);
}

struct qd_shard {
    const qd_checkpoint *source;
    const qd_weights *weights;
    qd_device *device;
    qd_tensor_list made;
    qd_tensor *items; /* the source's that are copied, and in the end those that are made too */
    size_t count, capacity, copied_count;
    json_t *metadata, *replaced;
};

static void add_item(qd_shard *s, qd_tensor tensor) {
    s->items = qd_grow(s->items, &s->capacity, s->count + 1, sizeof tensor);
    s->items[s->count++] = tensor;
}

static void add_band(qd_shard *s, const qd_linear *linear, const qd_band *band) {
    json_auto_t *entry = qd_packed_store(&s->made, s->device, linear, band);
    json_t *modules = json_object_get(entry, "modules"), *module;
    size_t i;
    json_array_foreach (modules, i, module)
        json_object_set_new(s->replaced, qd_tensor_name(json_string_value(module), "weight").text,
                            json_true());
    QD_AUTOFREE char *text = json_dumps(entry, JSON_COMPACT);
    json_object_set_new(s->metadata, json_string_value(json_array_get(modules, 0)),
                        json_string(text));
}

static void add_edited(qd_shard *s, const qd_tensor_spec *spec, qd_mat values) {
    qd_name name = qd_spec_name(spec);
    const qd_tensor *like = qd_tensors_find(&s->source->tensors, name.text);
    qd_type type;
    qd_tensor_type(like, &type);
    qd_mark mark = qd_scratch_mark(s->device);
    qd_mat stored = qd_duplicate(s->device, values, QD_F32);
    qd_add_constant(s->device, stored, -spec->offset);
    s->device->ops->download(qd_tensor_list_add(&s->made, name.text, like->dtype,
                                                like->rank > 1 ? stored.rows : 0, stored.cols),
                             type, stored);
    qd_scratch_rewind(s->device, mark);
    json_object_set_new(s->replaced, name.text, json_true());
}

/* A tensor as the view has it, in the type and shape of `like`. The embedding and the head, which
 * alone are large, are read a piece at a time. */
static void add_changed(qd_shard *s, const char *name, const qd_tensor *like) {
    qd_type type;
    qd_tensor_type(like, &type);
    int64_t rows = like->rank > 1 ? like->shape[0] : 1, cols = like->shape[like->rank - 1];
    int64_t piece = qd_tensor_layer(&s->weights->arch, name) < 0 ? 4096 : rows;
    char *bytes = qd_tensor_list_add(&s->made, name, like->dtype, like->rank > 1 ? rows : 0, cols);
    for (int64_t first = 0; first < rows; first += piece) {
        qd_mark mark = qd_scratch_mark(s->device);
        qd_mat m = qd_scratch(s->device, QD_F32, QD_MIN(piece, rows - first), cols);
        s->weights->read(s->weights, s->device, m, name, (qd_rows){first});
        s->device->ops->download(bytes + first * cols * qd_type_size(type), type, m);
        qd_scratch_rewind(s->device, mark);
    }
}

static void add_unquantized(qd_shard *s, const qd_block_spec *block) {
    const qd_arch *arch = &s->weights->arch;
    const qd_tensors *tensors = &s->source->tensors;
    for (const qd_tensor *t = tensors->items; t < tensors->items + tensors->count; t++) {
        int32_t layer = qd_tensor_layer(arch, t->name);
        if (layer < block->first_layer || layer >= block->first_layer + block->layer_count ||
            json_object_get(s->replaced, t->name))
            continue;
        if (t->bytes && s->weights == &s->source->weights) /* a merged or coded one has none */
            add_item(s, *t);
        else
            add_changed(s, t->name, t);
    }
    qd_name head = qd_spec_name(arch->head);
    if (block->first_layer == QD_NO_LAYER && !arch->tied && !qd_tensors_find(tensors, head.text) &&
        !json_object_get(s->replaced, head.text))
        add_changed(s, head.text, qd_tensors_find(tensors, qd_spec_name(arch->embedding).text));
}

qd_shard *qd_shard_new(const qd_checkpoint *source, const qd_weights *weights,
                       const qd_block *block) {
    qd_shard *s = QD_NEW(qd_shard, 1);
    *s = (qd_shard){.source = source,
                    .weights = weights,
                    .device = block->arena.device,
                    .metadata = json_pack("{s:s}", "format", "pt"),
                    .replaced = json_object()};
    for (const qd_linear *l = block->linears; l < block->linears + block->linear_count; l++)
        for (int32_t band = 0; !qd_linear_is_dense(l) && band < l->band_count; band++)
            add_band(s, l, &l->bands[band]);
    for (int32_t i = 0; i < block->spec->tensor_count; i++)
        if (block->edited[i])
            add_edited(s, &block->spec->tensors[i], block->tensors[i]);
    add_unquantized(s, block->spec);
    s->copied_count = s->count;
    for (size_t i = 0; i < s->made.count; i++)
        add_item(s, s->made.items[i]);
    return s;
}

void qd_shard_free(qd_shard *shard) {
    if (!shard)
        return;
    for (size_t i = 0; i < shard->copied_count; i++)
        qd_mapping_evict(shard->items[i].bytes, shard->items[i].size);
    qd_tensor_list_free(&shard->made);
    json_decref(shard->metadata);
    json_decref(shard->replaced);
    free(shard->items);
    free(shard);
}

bool qd_shard_write(const qd_shard *shard, const char *path, qd_error *err) {
    return qd_safetensors_write(path, shard->items, shard->count, shard->metadata, err);
}

/* NULL unless the module is the first of a band. */
static json_t *entry_of(const qd_tensors *tensors, const char *module) {
    size_t i;
    json_t *header;
    json_array_foreach (tensors->headers, i, header) {
        const char *text = qd_json_string(json_object_get(header, "__metadata__"), module);
        if (text)
            return json_loads(text, 0, NULL);
    }
    return NULL;
}

static bool read_packed(const qd_weights *self, qd_arena *arena, qd_linear *linear) {
    const qd_tensors *tensors = &((const qd_checkpoint *)self)->tensors;
    for (qd_module module = {0}; qd_next_module(&module, linear->spec) && !module.expert;) {
        json_auto_t *entry = entry_of(tensors, module.name.text);
        if (entry)
            qd_packed_restore(linear, arena, tensors, entry);
    }
    return linear->band_count;
}

static void read_group(const qd_weights *self, qd_device *device, const qd_linear *group) {
    qd_packed_restore_group(group, device, &((const qd_checkpoint *)self)->tensors);
}

void qd_shards_recognize(qd_checkpoint *shards) {
    shards->weights.read_packed = read_packed;
    shards->weights.read_group = read_group;
}

/* As yet with no tensors. */
static qd_checkpoint shards_of(const qd_checkpoint *source) {
    qd_checkpoint shards = {source->weights};
    qd_shards_recognize(&shards);
    shards.weights.read_ahead = NULL;
    return shards;
}

static void close_part(qd_weights *self) {
    qd_tensors *tensors = &((qd_checkpoint *)self)->tensors;
    if (tensors->in_memory) {
        json_decref(tensors->index);
        json_decref(tensors->headers);
    } else {
        qd_tensors_close(tensors);
    }
    free(self);
}

/* The block takes over the part's tensors, since its pools may stay there. */
static qd_block *load_block(qd_device *device, qd_checkpoint part, int32_t index) {
    qd_checkpoint *owned = QD_NEW(qd_checkpoint, 1);
    *owned = part;
    owned->weights.close = close_part;
    qd_block *block = qd_block_load(device, &owned->weights, index);
    block->owned = &owned->weights;
    return block;
}

qd_block *qd_shard_block(const qd_shard *shard, int32_t index) {
    json_t *places = json_object();
    json_t *headers = json_pack("[{s:O}]", "__metadata__", shard->metadata);
    for (size_t i = 0; i < shard->count; i++)
        json_object_set_new(places, shard->items[i].name, json_integer((json_int_t)i));
    qd_checkpoint part = shards_of(shard->source);
    part.tensors = (qd_tensors){shard->items, shard->count, .index = places, .headers = headers,
                                .in_memory = true};
    return load_block(shard->device, part, index);
}

bool qd_shards_open(qd_checkpoint *shards, const char *folder, const qd_checkpoint *source,
                    int32_t first, int32_t end, qd_error *err) {
    *shards = shards_of(source);
    bool ok = true;
    for (int32_t index = first; ok && index < end; index++) {
        QD_AUTOFREE char *path = qd_shard_path(folder, &source->weights.arch, index);
        ok = qd_tensors_add_file(&shards->tensors, path, err);
    }
    return ok;
}

qd_block *qd_shard_load(qd_device *device, const char *folder, const qd_checkpoint *source,
                        int32_t index, qd_error *err) {
    qd_checkpoint part;
    if (qd_shards_open(&part, folder, source, index, index + 1, err))
        return load_block(device, part, index);
    qd_tensors_close(&part.tensors);
    return NULL;
}
