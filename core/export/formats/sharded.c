#include "core/export/formats/sharded.h"

#include <unistd.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/checkpoint/carried.h"
#include "core/export/shards.h"

/* A link copies nothing, and leaves the work in place for an attempt that is cut short. */
static bool link_shard(const qd_export *export, int32_t index, qd_error *err) {
    QD_AUTOFREE char *from = qd_shard_path(export->shard_folder, export->arch, index);
    QD_AUTOFREE char *to = qd_shard_path(export->folder, export->arch, index);
    qd_path_remove(to);
    return link(from, to) == 0 || qd_file_copy(from, to, err);
}

static bool write_index(const qd_export *export, const qd_tensors *shards, qd_error *err) {
    json_t *map = json_object(), *header, *entry;
    json_int_t total = 0;
    size_t i;
    const char *name;
    json_array_foreach (shards->headers, i, header) {
        QD_AUTOFREE char *shard = qd_shard_path("", export->arch, QD_OUTER_SHARD + (int32_t)i);
        json_object_foreach (header, name, entry)
            if (qd_tensors_find(shards, name)) {
                json_object_set_new(map, name, json_string(qd_path_name(shard)));
                total += (json_int_t)qd_tensors_find(shards, name)->size;
            }
    }
    /* Loaders need towers and draft layers. vLLM would refuse anything else that is carried. */
    const qd_tensors *carried = &export->source->unused;
    QD_AUTOFREE char *file = qd_carried_file(export->source);
    for (i = 0; i < carried->count; i++) {
        if (!export->arch->wrapper && !qd_draft_module(export->arch, carried->items[i].name))
            continue;
        json_object_set_new(map, carried->items[i].name, json_string(file));
        total += (json_int_t)carried->items[i].size;
    }
    json_auto_t *index =
        json_pack("{s:{s:I}, s:o}", "metadata", "total_size", total, "weight_map", map);
    QD_AUTOFREE char *path = qd_format("%s/model.safetensors.index.json", export->folder);
    return qd_json_save(path, index, err);
}

/* Saving the index syncs the folder, and so the links too. */
bool qd_sharded_write(const qd_export *export, const qd_checkpoint *shards, qd_error *err) {
    for (int32_t index = QD_OUTER_SHARD; index < export->arch->block_count; index++)
        if (!link_shard(export, index, err))
            return false;
    return write_index(export, &shards->tensors, err);
}

double qd_sharded_bits(const qd_export *export, const qd_tensors *shards) {
    double bits = 0;
    for (const qd_tensor *tensor = shards->items; tensor < shards->items + shards->count;
         tensor++) {
        const qd_tensor *original = qd_tensors_find(&export->source->tensors, tensor->name);
        if (qd_tensor_layer(export->arch, tensor->name) != QD_NO_LAYER &&
            (!original || strcmp(original->dtype, tensor->dtype) != 0))
            bits += 8.0 * (double)tensor->size;
    }
    return bits;
}

qd_weights *qd_sharded_open(const char *folder, qd_error *err) {
    qd_checkpoint *artifact = qd_checkpoint_open(folder, err);
    if (!artifact)
        return NULL;
    qd_shards_recognize(artifact);
    return &artifact->weights;
}

bool qd_has_model_class(const qd_export *export) {
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(export->source->config, "auto_map"), key, value)
        if (strncmp(key, "AutoModel", strlen("AutoModel")) == 0)
            return true;
    return !export->arch->family->own_code;
}

bool qd_manifest_lists_runtime(const json_t *manifest, const char *runtime) {
    size_t i;
    json_t *name;
    json_array_foreach (json_object_get(manifest, "runtimes"), i, name)
        if (strcmp(json_string_value(name), runtime) == 0)
            return true;
    return false;
}

const char *qd_card_begin_python(FILE *card, const json_t *manifest, const qd_family *family,
                                 const char *runtime, const char *with) {
    if (family->own_code && !qd_manifest_lists_runtime(manifest, runtime))
        fputs("The source came without the model's code, so first add its makers' Python files, "
              "and their `auto_map` to `config.json`.\n\n",
              card);
    fprintf(card, "With transformers %s, and %s:\n\n```python\n",
            family->own_code ? "4.57, which the model's own code needs" : "5", with);
    return family->own_code ? ", trust_remote_code=True" : "";
}
