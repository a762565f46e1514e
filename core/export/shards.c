#include "core/export/shards.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/packed.h"

char *qd_shard_path(const char *folder, const qd_arch *arch, int32_t index) {
    return qd_format("%s/model-%05d-of-%05d.safetensors", folder, index + 2,
                     qd_block_count(arch) + 1);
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

static void add_linear(qd_shard *s, const qd_linear *linear) {
    json_auto_t *entry = qd_packed_store(&s->made, s->device, &s->weights->arch, linear);
    json_t *modules = json_object_get(entry, "modules"), *module;
    size_t i;
    json_array_foreach (modules, i, module)
        json_object_set_new(s->replaced, qd_tensor_name(json_string_value(module), "weight").text,
                            json_true());
    QD_AUTOFREE char *text = json_dumps(entry, JSON_COMPACT);
    json_object_set_new(s->metadata, json_string_value(json_array_get(modules, 0)),
                        json_string(text));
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

static void add_unquantized(qd_shard *s, qd_layer_range range) {
    const qd_arch *arch = &s->weights->arch;
    const qd_module_names *names = arch->family->modules;
    const qd_tensors *tensors = &s->source->tensors;
    for (const qd_tensor *t = tensors->items; t < tensors->items + tensors->count; t++) {
        int32_t layer = qd_tensor_layer(arch, t->name);
        if (layer < range.first || layer >= range.first + range.count ||
            json_object_get(s->replaced, t->name))
            continue;
        if (t->bytes && s->weights == &s->source->weights) /* a merged one has no bytes */
            add_item(s, *t);
        else
            add_changed(s, t->name, t);
    }
    qd_name head = qd_tensor_name(names->head, "weight");
    if (range.first < 0 && !arch->tied && !qd_tensors_find(tensors, head.text))
        add_changed(s, head.text,
                    qd_tensors_find(tensors, qd_tensor_name(names->embedding, "weight").text));
}

qd_shard *qd_shard_new(qd_device *device, const qd_checkpoint *source, const qd_weights *weights,
                       int32_t index, const qd_block *block) {
    qd_shard *s = QD_NEW(qd_shard, 1);
    *s = (qd_shard){source, weights, device, .metadata = json_pack("{s:s}", "format", "pt"),
                    .replaced = json_object()};
    for (int32_t i = 0; block && i < block->linear_count; i++)
        if (!block->linears[i].weight.data)
            add_linear(s, &block->linears[i]);
    add_unquantized(s, block ? qd_block_layers(&weights->arch, index) : (qd_layer_range){-1, 1});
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

bool qd_shards_read_packed(const qd_weights *self, qd_arena *arena, qd_linear *linear) {
    const qd_checkpoint *artifact = (const qd_checkpoint *)self;
    qd_name module = qd_first_module(&self->arch, linear->shape);
    size_t i;
    json_t *header;
    json_array_foreach (artifact->tensors.headers, i, header) {
        const char *text = qd_json_string(json_object_get(header, "__metadata__"), module.text);
        if (text) {
            json_auto_t *entry = json_loads(text, 0, NULL);
            qd_packed_restore(linear, arena, artifact, entry);
            return true;
        }
    }
    return false;
}

/* As yet with no tensors. */
static qd_checkpoint shards_of(const qd_checkpoint *source) {
    qd_checkpoint shards = {source->weights};
    shards.weights.read_packed = qd_shards_read_packed;
    shards.weights.read_ahead = NULL;
    return shards;
}

static qd_block *load_block(qd_device *device, const qd_checkpoint *part,
                            const qd_checkpoint *source, int32_t index) {
    qd_block *block = qd_block_load(device, &part->weights, index);
    block->arch = &source->weights.arch; /* which outlives the part's */
    return block;
}

qd_block *qd_shard_block(const qd_shard *shard, int32_t index) {
    json_auto_t *places = json_object();
    json_auto_t *headers = json_pack("[{s:O}]", "__metadata__", shard->metadata);
    for (size_t i = 0; i < shard->count; i++)
        json_object_set_new(places, shard->items[i].name, json_integer((json_int_t)i));
    qd_checkpoint part = shards_of(shard->source);
    part.tensors = (qd_tensors){shard->items, shard->count, .index = places, .headers = headers,
                                .in_memory = true};
    return load_block(shard->device, &part, shard->source, index);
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
    qd_block *block = qd_shards_open(&part, folder, source, index, index + 1, err)
                          ? load_block(device, &part, source, index)
                          : NULL;
    qd_tensors_close(&part.tensors);
    return block;
}
