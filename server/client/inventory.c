#include "server/client/inventory.h"

#include <string.h>
#include <sys/stat.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/artifact.h"
#include "core/store/names.h"
#include "server/client/interrupt.h"
#include "server/client/screen.h"

#define SINGLE "model.safetensors"
#define INDEX SINGLE ".index.json"

typedef struct {
    const char *folder;
    json_t *needed; /* a set of paths, which loses each as it is found */
    json_t *files;
} listing;

static bool has(const char *folder, const char *name) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    return qd_path_exists(path);
}

/* The one copy of the weights that the server would open. */
static bool need_weights(const listing *self, qd_error *err) {
    bool single = has(self->folder, SINGLE);
    json_object_set_new(self->needed, single ? SINGLE : INDEX, json_true());
    if (single)
        return true;
    if (!has(self->folder, INDEX))
        return qd_fail(err, QD_INVALID,
                       "%s has no " SINGLE " and no " INDEX ". Save the model as safetensors.",
                       self->folder);
    QD_AUTOFREE char *path = qd_format("%s/" INDEX, self->folder);
    json_auto_t *index = qd_json_load(path, 0, err);
    const char *tensor;
    const json_t *shard;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, shard)
        json_object_set_new(self->needed, json_string_value(shard), json_true());
    return index != NULL;
}

static bool visit(void *context, const char *relative, qd_error *err) {
    listing *self = context;
    bool needed = json_object_del(self->needed, relative) == 0;
    if (!needed && (qd_relative_path_is_litter(relative) || !qd_artifact_copies(relative)))
        return true;
    QD_AUTOFREE char *path = qd_format("%s/%s", self->folder, relative);
    qd_mapping file;
    if (!qd_relative_path_check(relative, err) || !qd_mapping_open(&file, path, err))
        return false;
    bool ok = !needed || qd_mapping_check_present(file, err) || qd_fail_within(err, "%s", path);
    json_array_append_new(self->files,
                          json_pack("{ss sI}", "path", relative, "bytes", (json_int_t)file.size));
    qd_mapping_close(&file);
    return ok;
}

json_t *qd_inventory_of_model(const char *folder, qd_error *err) {
    if (!has(folder, "config.json")) {
        qd_error_set(err, QD_MALFORMED, "%s is not a folder with a config.json. %s", folder,
                     has(folder, "snapshots")
                         ? "Name one of the folders in its snapshots/."
                         : "Name a model's folder, or a source such as hf://ORG/REPO.");
        return NULL;
    }
    json_auto_t *needed = json_pack("{sb}", "config.json", true);
    json_auto_t *files = json_array();
    listing self = {folder, needed, files};
    if (!need_weights(&self, err) || !qd_folder_walk(folder, visit, &self, err))
        return NULL;
    if (!json_object_size(needed))
        return json_incref(files);
    qd_error_set(err, QD_INVALID, "%s lacks %s. Download the model again.", folder,
                 json_object_iter_key(json_object_iter(needed)));
    return NULL;
}

bool qd_inventory_check_corpus(const char *path, qd_error *err) {
    struct stat status;
    return (stat(path, &status) == 0 && S_ISREG(status.st_mode)) ||
           qd_fail(err, QD_MALFORMED,
                   "The corpus %s is %s. Name a file, or a source such as https://HOST/FILE.", path,
                   qd_path_exists(path) ? "a folder or a pipe" : "not there");
}

json_int_t qd_inventory_bytes(const json_t *files) {
    uint64_t bytes = 0; /* a server's list could overflow a signed sum */
    for (size_t i = 0; i < json_array_size(files); i++)
        bytes += (uint64_t)qd_json_integer(json_array_get(files, i), "bytes");
    return (json_int_t)bytes;
}

static bool hash_file(const char *folder, json_t *entry, qd_meter *meter, qd_error *err) {
    enum { PIECE = 4 << 20 };
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, qd_json_string(entry, "path"));
    qd_mapping file;
    if (!qd_mapping_open(&file, path, err))
        return false;
    qd_hasher *hasher = qd_hasher_new();
    for (size_t at = 0; at < file.size && !qd_interrupted(); at += PIECE) {
        size_t size = file.size - at < PIECE ? file.size - at : PIECE;
        qd_meter_show(meter, 0);
        qd_hasher_add(hasher, file.bytes + at, size);
        qd_mapping_evict(file.bytes + at, size);
        meter->done += (int64_t)size;
    }
    qd_mapping_close(&file);
    qd_digest digest = qd_hasher_finish(hasher);
    json_object_set_new(entry, "sha256", json_string(digest.hex));
    return qd_interrupt_check(err);
}

bool qd_inventory_hash(const char *folder, json_t *files, qd_error *err) {
    qd_meter meter = {"hash", qd_inventory_bytes(files)};
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!hash_file(folder, json_array_get(files, i), &meter, err))
            return false;
    return true;
}
