#include "server/remote/source.h"

#include <fnmatch.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/names.h"
#include "core/store/stage.h"

enum { MAX_SIDE_FILE_BYTES = 256 << 20 };
#define MAX_FILE_BYTES ((json_int_t)4 << 40)

/* The first of these that is listed decides which weights are fetched. */
static const char *const weight_files[] = {"model.safetensors", "model.safetensors.index.json",
                                           "pytorch_model.bin.index.json", "pytorch_model.bin"};

bool qd_listing_add(json_t *listing, json_t *entry, qd_error *err) {
    if (entry)
        json_object_set_new(listing, qd_json_string(entry, "path"), entry);
    return json_object_size(listing) <= QD_MAX_LISTED ||
           qd_fail(err, QD_TOO_LARGE, "The source has over %d files. Name the model's own folder.",
                   QD_MAX_LISTED);
}

static bool check_entry(const json_t *entry, qd_error *err) {
    const char *path = qd_json_string(entry, "path");
    json_int_t size = qd_json_integer(entry, "bytes");
    return qd_relative_path_check(path, err) &&
           ((size >= 0 && size <= MAX_FILE_BYTES) ||
            qd_fail(err, QD_TOO_LARGE, "%s is listed with a size outside 0 to 4 TiB.", path));
}

static bool fetch_one(const qd_source *source, const json_t *entry, json_t *files, qd_error *err) {
    const char *path = qd_json_string(entry, "path");
    qd_download *download = qd_download_open(source->session, source->folder, entry, err);
    bool ok = download &&
              (qd_download_is_whole(download) || source->get(source->context, path, download, err));
    json_t *file = ok ? qd_download_finish(download, err) : NULL;
    qd_download_free(download);
    if (!file)
        return qd_fail_within(err, "%s", path);
    json_array_append_new(files, file);
    return qd_session_tick(source->session, err);
}

static json_t *fetch_all(const qd_source *source, const json_t *entries, qd_error *err) {
    qd_session *session = source->session;
    session->done = session->total = 0;
    size_t i;
    const json_t *entry;
    json_array_foreach (entries, i, entry) {
        if (!check_entry(entry, err))
            return NULL;
        session->total += qd_json_integer(entry, "bytes");
    }
    if (!qd_download_check_space(session->remote, source->folder, entries, err))
        return NULL;
    json_auto_t *files = json_array();
    json_array_foreach (entries, i, entry)
        if (!fetch_one(source, entry, files, err))
            return NULL;
    return json_pack("{sO}", "files", files);
}

json_t *qd_source_fetch_file(const qd_source *source, const json_t *entry, qd_error *err) {
    json_auto_t *entries = json_pack("[O]", entry);
    return fetch_all(source, entries, err);
}

static bool is_side_file(const char *path, const json_t *entry) {
    static const char *const heavy[] = {
        "*.safetensors", "*.bin",       "*.pt",  "*.pth", "*.ckpt",    "*.gguf",
        "*.onnx",        "*.onnx_data", "*.h5",  "*.ot",  "*.msgpack", "*.npz",
        "*.tflite",      "*.nemo",      "*.zip", "*.tar", "*.tar.*",   "*.index*.json"};
    for (size_t i = 0; i < QD_COUNT(heavy); i++)
        if (fnmatch(heavy[i], path, 0) == 0)
            return false;
    return *path != '.' && qd_json_integer(entry, "bytes") <= MAX_SIDE_FILE_BYTES &&
           (!strchr(path, '/') || fnmatch("additional_chat_templates/*", path, FNM_PATHNAME) == 0);
}

static bool choose_shards(const qd_source *source, const json_t *listing, const char *name,
                          json_t *chosen, qd_error *err) {
    const json_t *entry = json_object_get(listing, name);
    if (qd_json_integer(entry, "bytes") > MAX_SIDE_FILE_BYTES)
        return qd_fail(err, QD_TOO_LARGE, "%s is too large to be an index.", name);
    json_auto_t *fetched = qd_source_fetch_file(source, entry, err);
    QD_AUTOFREE char *path = qd_format("%s/files/%s", source->folder, name);
    json_auto_t *index = fetched ? qd_json_load(path, JSON_DECODE_INT_AS_REAL, err) : NULL;
    if (!index)
        return false;
    const char *tensor;
    const json_t *value;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, value) {
        const char *shard = json_is_string(value) ? json_string_value(value) : "";
        if (json_object_set(chosen, shard, json_object_get(listing, shard)) != 0)
            return qd_fail(err, QD_INVALID,
                           "%s names the shard '%.300s', which the source lacks. Add it there.",
                           name, shard);
    }
    return true;
}

json_t *qd_source_fetch_model(const qd_source *source, const json_t *listing, qd_error *err) {
    const char *weights = NULL, *path;
    for (size_t i = 0; !weights && i < QD_COUNT(weight_files); i++)
        if (json_object_get(listing, weight_files[i]))
            weights = weight_files[i];
    if (!weights || !json_object_get(listing, "config.json")) {
        qd_error_set(err, QD_INVALID,
                     "The source has no %s. Name a model in the Hugging Face layout, by the folder "
                     "that holds its config.json and its weights.",
                     weights ? "config.json" : "model.safetensors, nor an index of shards");
        return NULL;
    }
    json_auto_t *chosen = json_object();
    json_t *entry;
    json_object_foreach ((json_t *)listing, path, entry)
        if (is_side_file(path, entry) || strcmp(path, weights) == 0 ||
            strcmp(path, "config.json") == 0)
            json_object_set(chosen, path, entry);
    if (strstr(weights, ".index.") && !choose_shards(source, listing, weights, chosen, err))
        return NULL;
    if (json_object_size(chosen) > QD_MAX_FILES) {
        qd_error_set(err, QD_TOO_LARGE,
                     "The model has %zu files, and a checkpoint may have %d. Remove some.",
                     json_object_size(chosen), QD_MAX_FILES);
        return NULL;
    }
    json_auto_t *entries = json_array();
    json_object_foreach (chosen, path, entry)
        json_array_append(entries, entry);
    return fetch_all(source, entries, err);
}
