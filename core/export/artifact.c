#include "core/export/artifact.h"

#include <fnmatch.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/card.h"
#include "core/export/config.h"
#include "core/export/gguf.h"
#include "core/export/loader/loader.h"
#include "core/export/shards.h"

static const char manifest_name[] = "quantd.json";

typedef struct {
    const char *from, *to;
    json_t *files;
    const json_t *listings;
} walk;

static bool save(const char *folder, const char *name, const json_t *value, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    return qd_json_save(path, value, err);
}

bool qd_artifact_copies(const char *path) {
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
    if (!qd_artifact_copies(relative))
        return true;
    QD_AUTOFREE char *from = qd_format("%s/%s", w->from, relative);
    QD_AUTOFREE char *to =
        qd_format("%s/%s", w->to, strcmp(relative, "README.md") == 0 ? QD_SOURCE_CARD : relative);
    qd_mapping file;
    bool ok = qd_mapping_open(&file, from, err) && qd_folder_make_for(to, err) &&
              qd_file_write(to, file.bytes, file.size, err);
    qd_mapping_close(&file);
    return ok;
}

json_t *qd_file_listing(const char *path, qd_error *err) {
    qd_digest digest;
    int64_t size;
    return qd_file_hash(path, &digest, &size, err)
               ? json_pack("{s:I, s:s}", "bytes", (json_int_t)size, "sha256", digest.hex)
               : NULL;
}

static bool list_file(void *context, const char *relative, qd_error *err) {
    const walk *w = context;
    QD_AUTOFREE char *path = qd_format("%s/%s", w->to, relative);
    json_t *known = json_object_get(w->listings, path),
           *file = json_pack("{s:s}", "path", relative);
    json_array_append_new(w->files, file);
    return json_object_update_new(file, known ? json_incref(known) : qd_file_listing(path, err)) ==
           0;
}

/* Counts all that is stored for the quantized modules, but for their biases. */
static void measure(json_t *manifest, const qd_export *export, const qd_tensors *shards) {
    const qd_tensors *source = &export->source->tensors;
    double bits = 0, weights = 0;
    for (qd_shape shape = {0}; qd_arch_next_shape(export->arch, &shape);) {
        qd_grid grid = qd_scheme_grid(export->scheme, export->arch, shape);
        double count = grid.bits ? (double)(shape.rows * shape.cols) : 0;
        weights += count;
        bits += export->format == QD_GGUF ? count * qd_gguf_bits_per_weight(grid) : 0;
    }
    for (size_t i = 0; export->format != QD_GGUF && i < shards->count; i++) {
        const qd_tensor *tensor = &shards->items[i],
                        *original = qd_tensors_find(source, tensor->name);
        if (qd_tensor_layer(export->arch, tensor->name) >= 0 &&
            (!original || strcmp(original->dtype, tensor->dtype) != 0))
            bits += 8.0 * (double)tensor->size;
    }
    json_object_set_new(manifest, "bits_per_weight", qd_json_number(bits / weights));
    json_object_set_new(manifest, "quantized_share",
                        qd_json_number(weights / (double)qd_checkpoint_parameters(export->source)));
}

static bool write_index(const qd_export *export, const qd_tensors *shards, qd_error *err) {
    json_t *map = json_object(), *header, *entry;
    json_int_t total = 0;
    size_t i;
    const char *name;
    json_array_foreach (shards->headers, i, header) {
        QD_AUTOFREE char *path = qd_shard_path("", export->arch, QD_OUTER_SHARD + (int32_t)i);
        json_object_foreach (header, name, entry)
            if (qd_tensors_find(shards, name)) {
                json_object_set_new(map, name, json_string(qd_path_name(path)));
                total += (json_int_t)qd_tensors_find(shards, name)->size;
            }
    }
    json_auto_t *index =
        json_pack("{s:{s:I}, s:o}", "metadata", "total_size", total, "weight_map", map);
    return save(export->folder, "model.safetensors.index.json", index, err);
}

static bool write_weights(const qd_export *export, json_t *manifest, qd_error *err) {
    qd_checkpoint shards;
    bool ok = qd_shards_open(&shards, export->shard_folder, export->source, QD_OUTER_SHARD,
                             qd_block_count(export->arch), err);
    shards.weights.arch = *export->arch;
    measure(manifest, export, &shards.tensors);
    ok = ok && (export->format == QD_GGUF
                    ? qd_gguf_write(export->folder, export->device, &shards, export->scheme, err)
                    : write_index(export, &shards.tensors, err));
    qd_tensors_close(&shards.tensors);
    return ok;
}

/* The source's numbers must not change, even those that take all 17 digits. */
static bool write_config(const qd_export *export, qd_error *err) {
    json_auto_t *config = qd_artifact_config(export);
    QD_AUTOFREE char *brief = qd_json_text(config);
    QD_AUTOFREE char *exact = json_dumps(config, JSON_INDENT(2));
    json_auto_t *reread = json_loads(brief, 0, NULL);
    const char *text = json_equal(reread, config) ? brief : exact;
    QD_AUTOFREE char *path = qd_format("%s/config.json", export->folder);
    return qd_file_write(path, text, strlen(text), err);
}

static bool write_card(const qd_export *export, const json_t *manifest, const json_t *layers,
                       qd_error *err) {
    enum { LONGEST_HEADER = 1 << 16 };
    QD_AUTOFREE char *source_path = qd_format("%s/README.md", export->source_folder);
    QD_AUTOFREE char *path = qd_format("%s/README.md", export->folder);
    qd_mapping file = {0};
    if (qd_path_exists(source_path) && !qd_mapping_open(&file, source_path, err))
        return false;
    QD_AUTOFREE char *source =
        file.bytes
            ? qd_format("%.*s", (int)QD_MIN(file.size, LONGEST_HEADER), (const char *)file.bytes)
            : NULL;
    qd_mapping_close(&file);
    QD_AUTOFREE char *text = qd_card_text(manifest, layers, source);
    return qd_file_write(path, text, strlen(text), err);
}

static bool write_loader(const qd_export *export, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/quantd_loader.py", export->folder);
    return export->format != QD_QUANTD_FORMAT ||
           qd_file_write(path, qd_loader_source, qd_loader_size, err);
}

bool qd_artifact_finish(const qd_export *export, json_t *manifest, const json_t *layers,
                        qd_error *err) {
    QD_AUTOFREE char *own_path = qd_format("%s/%s", export->folder, manifest_name);
    qd_path_remove(own_path); /* an interrupted run's; it cannot list itself */
    json_auto_t *files = json_array();
    walk w = {export->source_folder, export->folder, files, export->listings};
    json_object_update_new(
        manifest, json_pack("{s:s, s:i, s:o, s:o*}", "format", qd_format_names[export->format],
                            "format_version", QD_FORMAT_VERSION, "runtimes",
                            qd_format_runtimes(export->format, export->scheme, export->arch),
                            "tensor_parallel_sizes",
                            export->format == QD_COMPRESSED_TENSORS
                                ? qd_tensor_parallel_sizes(export->scheme, export->arch)
                                : NULL));
    return write_config(export, err) &&
           qd_folder_walk(export->source_folder, copy_side_file, &w, err) &&
           write_weights(export, manifest, err) && write_card(export, manifest, layers, err) &&
           write_loader(export, err) && qd_folder_walk(export->folder, list_file, &w, err) &&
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
    if (qd_json_is(manifest, "format", qd_format_names[QD_GGUF]))
        return qd_gguf_open(folder, err);
    qd_checkpoint *artifact = qd_checkpoint_open(folder, err);
    if (!artifact)
        return NULL;
    artifact->weights.read_packed = qd_shards_read_packed;
    return &artifact->weights;
}
