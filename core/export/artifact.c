#include "core/export/artifact.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/card.h"
#include "core/export/config.h"
#include "core/export/gguf.h"
#include "core/export/shards.h"
#include "core/export/side_files.h"

static const char manifest_name[] = "quantd.json", card_name[] = "README.md",
                  grids_name[] = "quantd_grids.json";

typedef struct {
    const char *folder;
    json_t *files;
    const json_t *listings;
} walk;

static bool save(const char *folder, const char *name, const json_t *value, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    return qd_json_save(path, value, err);
}

json_t *qd_file_listing(const char *path, qd_error *err) {
    qd_digest digest;
    int64_t size;
    return qd_file_hash(path, &digest, &size, err)
               ? json_pack("{s:I, s:s}", "bytes", (json_int_t)size, "sha256", digest.hex)
               : NULL;
}

/* Adds the file's entry, or brings it up to date. */
static bool list_file(void *context, const char *relative, qd_error *err) {
    const walk *w = context;
    QD_AUTOFREE char *path = qd_format("%s/%s", w->folder, relative);
    json_t *known = json_object_get(w->listings, relative),
           *file = qd_json_find(w->files, "path", relative);
    if (!file) {
        file = json_pack("{s:s}", "path", relative);
        json_array_append_new(w->files, file);
    }
    return json_object_update_new(file, known ? json_incref(known) : qd_file_listing(path, err)) ==
           0;
}

static void measure(json_t *manifest, const qd_export *export, const qd_tensors *shards) {
    double bits = export->format->stored_bits(export, shards), weights = 0;
    for (qd_assigned a = {0}; qd_next_assigned(&a, export->arch, export->assignment);)
        weights += (double)a.weights;
    size_t float_size = qd_dtype_size(qd_gguf_float_type(export->request, export->source->type));
    json_object_set_new(manifest, "bits_per_weight",
                        qd_json_number(weights > 0 ? bits / weights : 8.0 * (double)float_size));
    json_object_set_new(manifest, "quantized_share",
                        qd_json_number(weights / (double)qd_checkpoint_parameters(export->source)));
}

static bool write_weights(const qd_export *export, json_t *manifest, qd_error *err) {
    qd_checkpoint shards;
    bool ok = qd_shards_open(&shards, export->shard_folder, export->source, QD_OUTER_SHARD,
                             export->arch->block_count, err);
    shards.weights.arch = *export->arch;
    measure(manifest, export, &shards.tensors);
    ok = ok && export->format->write(export, &shards, err);
    qd_tensors_close(&shards.tensors);
    return ok;
}

static bool write_card(const char *folder, const json_t *manifest, const json_t *diagnostics,
                       qd_error *err) {
    enum { LONGEST_HEADER = 1 << 16 };
    QD_AUTOFREE char *source_path = qd_format("%s/" QD_SOURCE_CARD, folder);
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, card_name);
    qd_mapping file = {0};
    if (qd_path_exists(source_path) && !qd_mapping_open(&file, source_path, err))
        return false;
    QD_AUTOFREE char *source =
        file.bytes
            ? qd_format("%.*s", (int)QD_MIN(file.size, LONGEST_HEADER), (const char *)file.bytes)
            : NULL;
    qd_mapping_close(&file);
    QD_AUTOFREE char *text = qd_card_text(manifest, diagnostics, source);
    return qd_file_write(path, text, strlen(text), err);
}

/* Saves the manifest without its own entry, which it cannot hold, and then gives it that. */
static bool write_manifest(const char *folder, json_t *manifest, qd_error *err) {
    walk w = {.folder = folder, .files = json_object_get(manifest, "files")};
    for (size_t i = json_array_size(w.files); i--;)
        if (qd_json_is(json_array_get(w.files, i), "path", manifest_name))
            json_array_remove(w.files, i);
    json_auto_t *saved = json_copy(manifest);
    if (qd_gates_all_met(json_object_get(manifest, "gates")))
        json_object_del(saved, "gates");
    return save(folder, manifest_name, saved, err) && list_file(&w, manifest_name, err);
}

static void describe(json_t *manifest, const qd_export *export) {
    const qd_checkpoint *source = export->source;
    json_object_update_new(manifest, json_pack("{s:s, s:i}", "format", export->format->name,
                                               "format_version", QD_FORMAT_VERSION));
    export->format->describe(manifest, export);
    if (json_array_size(source->carried))
        json_object_set(manifest, "carried", source->carried);
    if (export->arch->wrapper)
        json_object_set_new(manifest, "wrapper", json_string(export->arch->wrapper->type));
    if (source->adapter)
        json_object_set_new(manifest, "adapter_merged", json_true());
}

static bool write_grids(const qd_export *export, qd_error *err) {
    if (!export->assignment->budgeted)
        return true;
    json_auto_t *grids = qd_assignment_to_json(export->arch, export->assignment);
    return save(export->folder, grids_name, grids, err);
}

/* The card names the weights' files, so it is written once they are listed. An empty one keeps its
 * place in the list. */
static bool finish(const qd_export *export, json_t *manifest, const json_t *diagnostics,
                   qd_error *err) {
    const char *folder = export->folder;
    QD_AUTOFREE char *card = qd_format("%s/%s", folder, card_name);
    json_auto_t *files = json_array();
    walk w = {.folder = folder, .files = files, .listings = export->listings};
    describe(manifest, export);
    return qd_config_write(export, err) && qd_side_files_copy(export->origin, folder, err) &&
           qd_checkpoint_carry(export->source, folder, err) &&
           write_weights(export, manifest, err) && write_grids(export, err) &&
           qd_file_write(card, "", 0, err) && qd_folder_walk(folder, list_file, &w, err) &&
           json_object_set(manifest, "files", files) == 0 &&
           qd_artifact_describe_again(folder, manifest, diagnostics, err);
}

bool qd_artifact_finish(const qd_export *export, json_t *manifest, const json_t *diagnostics,
                        qd_error *err) {
    qd_export whole = *export;
    whole.request = json_object_get(manifest, "request");
    return finish(&whole, manifest, diagnostics, err);
}

bool qd_artifact_describe_again(const char *folder, json_t *manifest, const json_t *diagnostics,
                                qd_error *err) {
    walk w = {.folder = folder, .files = json_object_get(manifest, "files")};
    return write_card(folder, manifest, diagnostics, err) && list_file(&w, card_name, err) &&
           write_manifest(folder, manifest, err);
}

json_t *qd_artifact_manifest(const char *folder, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, manifest_name);
    return qd_json_load(path, 0, err);
}

bool qd_artifact_grids(qd_assignment **assignment, const char *folder, const qd_arch *arch,
                       qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, grids_name);
    *assignment = NULL;
    if (!qd_path_exists(path))
        return true;
    json_auto_t *grids = qd_json_load(path, 0, err);
    *assignment = grids ? qd_assignment_from_json(arch, grids, err) : NULL;
    return *assignment != NULL;
}

qd_weights *qd_artifact_open(const char *folder, qd_error *err) {
    json_auto_t *manifest = qd_artifact_manifest(folder, err);
    if (!manifest)
        return NULL;
    const qd_artifact_format *format = qd_artifact_format_named(qd_json_string(manifest, "format"));
    if (format && qd_json_integer(manifest, "format_version") <= QD_FORMAT_VERSION)
        return format->open(folder, err);
    qd_error_set(err, QD_INVALID, "The artifact is in a later format. Upgrade quantd to open it.");
    return NULL;
}
