#include "server/client/inventory.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/base/model_files.h"
#include "core/checkpoint/origin.h"
#include "core/store/names.h"
#include "server/client/interrupt.h"
#include "server/client/screen.h"

/* A link that leads nowhere counts, so that it is reported as what it is. */
static bool has(const char *folder, const char *name) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, name);
    return lstat(path, &(struct stat){0}) == 0;
}

static bool add_file(json_t *files, const char *folder, const char *relative, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, relative);
    if (!qd_path_exists(path))
        return qd_fail(
            err, QD_INVALID,
            "%s is a link to a file that is not there. Copy a cache's folder with cp -L, "
            "or download the model again.",
            path);
    qd_mapping file;
    if (!qd_relative_path_check(relative, err) || !qd_mapping_open(&file, path, err))
        return qd_fail_within(err, "%s", folder);
    json_array_append_new(files,
                          json_pack("{ss sI}", "path", relative, "bytes", (json_int_t)file.size));
    qd_mapping_close(&file);
    return true;
}

static json_t *list_folder(const char *folder, qd_error *err) {
    qd_model_files chosen;
    if (!qd_model_files_of_folder(&chosen, folder, err)) {
        qd_error_prefix(err, "%s", folder);
        return NULL;
    }
    json_auto_t *files = json_array();
    bool ok = true;
    const char *relative;
    const json_t *role;
    json_object_foreach (chosen.kept, relative, role)
        ok = ok && add_file(files, folder, relative, err);
    QD_AUTOFREE char *left_out = qd_left_out_sentence(chosen.left_out);
    if (ok && left_out)
        qd_screen_line(stderr, "%s: %s", folder, left_out);
    qd_model_files_free(&chosen);
    return ok ? json_incref(files) : NULL;
}

static bool refuse_adapter(const char *folder, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/adapter_config.json", folder);
    json_auto_t *config = qd_json_load(path, 0, err);
    const char *base = qd_json_string(config, "base_model_name_or_path");
    return qd_fail(
        err, QD_MALFORMED,
        "%s holds only an adapter. Name the folder or the source of its base model%s%.200s, "
        "and add --adapter %s.",
        folder, base && *base ? ", " : "", base ? base : "", folder);
}

static bool check_model(const char *folder, qd_error *err) {
    if (qd_origin_is_adapter(folder))
        return refuse_adapter(folder, err);
    if (!has(folder, "config.json"))
        return qd_fail(err, QD_MALFORMED, "%s is not a folder with a config.json. %s", folder,
                       has(folder, "snapshots")
                           ? "Name one of the folders in its snapshots/."
                           : "Name a model's folder, or a source such as hf://ORG/REPO.");
    return has(folder, "model.safetensors") || has(folder, "model.safetensors.index.json") ||
           qd_fail(
               err, QD_INVALID,
               "%s has no model.safetensors and no model.safetensors.index.json. Pickles (.bin, "
               ".pt) are never opened: save the model as safetensors.",
               folder);
}

static bool check_adapter(const char *folder, qd_error *err) {
    if (!has(folder, "adapter_config.json"))
        return qd_fail(err, QD_MALFORMED,
                       "%s is not a folder with an adapter_config.json. Give --adapter the folder "
                       "that PEFT saved, or a source such as hf://ORG/REPO.",
                       folder);
    return qd_origin_is_adapter(folder) ||
           qd_fail(err, QD_MALFORMED,
                   "%s holds a whole model beside its adapter. Name it as the model, and leave out "
                   "--adapter.",
                   folder);
}

json_t *qd_inventory_of_model(const char *folder, qd_error *err) {
    return check_model(folder, err) ? list_folder(folder, err) : NULL;
}

json_t *qd_inventory_of_adapter(const char *folder, qd_error *err) {
    return check_adapter(folder, err) ? list_folder(folder, err) : NULL;
}

bool qd_inventory_check_corpus(const char *path, qd_error *err) {
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        return access(path, R_OK) == 0 || qd_fail_errno(err, "Cannot read the corpus %s", path);
    return qd_fail(err, QD_MALFORMED,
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
