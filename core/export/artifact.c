#include "core/export/artifact.h"

#include <fnmatch.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/shards.h"

static const char manifest_name[] = "quantd.json";

typedef struct {
    const char *from, *to;
    json_t *files;
} walk;

static bool save(const char *folder, const char *name, const json_t *value, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    return qd_json_save(path, value, err);
}

/* Every file but the weights, in any format, and the two that are written anew. */
static bool is_side_file(const char *path) {
    static const char *const left_out[] = {
        "*.safetensors", "*.bin",       "*.pt",       "*.pth",  "*.ckpt",
        "*.h5",          "*.msgpack",   "*.gguf",     "*.onnx", "*.onnx_data",
        "*.index.json",  "config.json", manifest_name};
    for (size_t i = 0; i < QD_COUNT(left_out); i++)
        if (fnmatch(left_out[i], path, 0) == 0)
            return false;
    return true;
}

static bool copy_side_file(void *context, const char *relative, qd_error *err) {
    const walk *w = context;
    if (!is_side_file(relative))
        return true;
    QD_AUTOFREE char *from = qd_format("%s/%s", w->from, relative);
    QD_AUTOFREE char *to = qd_format("%s/%s", w->to, relative);
    qd_mapping file;
    bool ok = qd_mapping_open(&file, from, err) && qd_folder_make_for(to, err) &&
              qd_file_write(to, file.bytes, file.size, err);
    qd_mapping_close(&file);
    return ok;
}

static bool list_file(void *context, const char *relative, qd_error *err) {
    const walk *w = context;
    QD_AUTOFREE char *path = qd_format("%s/%s", w->to, relative);
    qd_digest digest;
    int64_t size;
    if (!qd_file_hash(path, &digest, &size, err))
        return false;
    json_array_append_new(w->files, json_pack("{s:s, s:I, s:s}", "path", relative, "bytes",
                                              (json_int_t)size, "sha256", digest.hex));
    return true;
}

/* Compares the shards with the source: what they add stands for what they lack. */
static void measure(json_t *manifest, const qd_checkpoint *source, const qd_tensors *written) {
    double bytes = 0, weights = 0;
    qd_type type;
    for (const qd_tensor *t = written->items; t < written->items + written->count; t++)
        if (!qd_tensors_find(&source->tensors, t->name) &&
            qd_tensor_layer(&source->weights.arch, t->name) >= 0)
            bytes += (double)t->size;
    const qd_tensors *original = &source->tensors;
    for (const qd_tensor *t = original->items; t < original->items + original->count; t++)
        if (!qd_tensors_find(written, t->name) && qd_tensor_type(t, &type))
            weights += (double)t->size / (double)qd_type_size(type);
    json_object_set_new(manifest, "bits_per_weight", qd_json_number(8 * bytes / weights));
    json_object_set_new(manifest, "quantized_share",
                        qd_json_number(weights / (double)qd_checkpoint_parameters(source)));
}

static bool write_index(const char *folder, const qd_checkpoint *source, json_t *manifest,
                        qd_error *err) {
    const qd_arch *arch = &source->weights.arch;
    json_auto_t *map = json_object();
    qd_tensors written = {0};
    json_int_t total = 0;
    bool ok = true;
    for (int32_t index = QD_OUTER_SHARD; ok && index < qd_block_count(arch); index++) {
        QD_AUTOFREE char *path = qd_shard_path(folder, arch, index);
        size_t first = written.count;
        ok = qd_tensors_add_file(&written, path, err);
        for (size_t i = first; i < written.count; i++) {
            json_object_set_new(map, written.items[i].name, json_string(qd_path_name(path)));
            total += (json_int_t)written.items[i].size;
        }
    }
    measure(manifest, source, &written);
    qd_tensors_close(&written);
    json_auto_t *index =
        json_pack("{s:{s:I}, s:O}", "metadata", "total_size", total, "weight_map", map);
    return ok && save(folder, "model.safetensors.index.json", index, err);
}

static bool write_config(const char *folder, const qd_checkpoint *source, const qd_arch *arch,
                         qd_error *err) {
    json_auto_t *config = json_deep_copy(source->config);
    if (qd_json_flag(config, arch->family->keys->tied) != arch->tied)
        json_object_set_new(config, arch->family->keys->tied, json_boolean(arch->tied));
    json_object_set_new(
        config, "quantization_config",
        json_pack("{s:s, s:i}", "quant_method", "quantd", "format_version", QD_FORMAT_VERSION));
    return save(folder, "config.json", config, err);
}

bool qd_artifact_finish(const char *folder, const char *source_folder, const qd_checkpoint *source,
                        const qd_arch *arch, json_t *manifest, qd_error *err) {
    QD_AUTOFREE char *own_path = qd_format("%s/%s", folder, manifest_name);
    qd_path_remove(own_path); /* an interrupted run's; it cannot list itself */
    json_auto_t *files = json_array();
    walk w = {source_folder, folder, files};
    json_object_set_new(manifest, "format_version", json_integer(QD_FORMAT_VERSION));
    return write_index(folder, source, manifest, err) && write_config(folder, source, arch, err) &&
           qd_folder_walk(source_folder, copy_side_file, &w, err) &&
           qd_folder_walk(folder, list_file, &w, err) &&
           json_object_set(manifest, "files", files) == 0 &&
           qd_json_save(own_path, manifest, err) && list_file(&w, manifest_name, err);
}

json_t *qd_artifact_manifest(const char *folder, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, manifest_name);
    return qd_json_load(path, 0, err);
}

qd_weights *qd_artifact_open(const char *folder, qd_error *err) {
    json_auto_t *manifest = qd_artifact_manifest(folder, err);
    if (!manifest)
        return NULL;
    if (qd_json_integer(manifest, "format_version") > QD_FORMAT_VERSION) {
        qd_error_set(err, QD_INVALID,
                     "The artifact is in a later format. Upgrade quantd to open it.");
        return NULL;
    }
    qd_checkpoint *artifact = qd_checkpoint_open(folder, err);
    if (!artifact)
        return NULL;
    artifact->weights.read_packed = qd_shards_read_packed;
    return &artifact->weights;
}
