#include "server/client/upload.h"

#include <sys/stat.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/client/inventory.h"
#include "server/client/tus.h"

enum { RESUMABLE_BYTES = 8 << 20 };

/* The members of tus's metadata that a PUT takes in its query. */
static char *with_query(const char *place, const json_t *metadata) {
    static const char *const keys[] = {"sha256", "format", "field"};
    char *target = qd_format("%s", place);
    for (size_t i = 0; i < QD_COUNT(keys); i++) {
        if (!json_object_get(metadata, keys[i]))
            continue;
        QD_AUTOFREE char *value = qd_url_escape(qd_json_string(metadata, keys[i]));
        QD_AUTOFREE char *before = target;
        target = qd_format("%s%c%s=%s", before, i ? '&' : '?', keys[i], value);
    }
    return target;
}

static bool send_file(qd_connection *connection, qd_workspace *workspace, const char *path,
                      const char *place, json_t *metadata, qd_meter *meter, qd_error *err) {
    qd_mapping file;
    if (!qd_mapping_open(&file, path, err))
        return false;
    QD_AUTOFREE char *target = with_query(place, metadata);
    qd_exchange put = {"PUT",      target,    {"Content-Type: application/octet-stream"},
                       file.bytes, file.size, .meter = meter};
    bool ok = file.size > RESUMABLE_BYTES
                  ? qd_tus_send(connection, workspace, metadata, file, meter, err)
                  : qd_connection_tell(connection, &put, err);
    meter->done += (int64_t)file.size;
    qd_mapping_close(&file);
    return ok || qd_fail_within(err, "%s", path);
}

static json_t *files_missing(qd_connection *connection, const char *place, const json_t *files) {
    QD_AUTOFREE char *path = qd_format("%s/files", place);
    json_auto_t *listing =
        qd_connection_ask(connection, &(qd_exchange){"GET", path}, &(qd_error){0});
    json_auto_t *hashes = json_object();
    json_t *missing = json_array(), *file;
    size_t i;
    json_array_foreach (json_object_get(listing, "data"), i, file)
        json_object_set(hashes, qd_json_string(file, "path"), json_object_get(file, "sha256"));
    json_array_foreach (files, i, file)
        if (!qd_json_is(hashes, qd_json_string(file, "path"), qd_json_string(file, "sha256")))
            json_array_append(missing, file);
    return missing;
}

static bool send_files(qd_connection *connection, qd_workspace *workspace, const char *folder,
                       const json_t *files, const char *place, qd_error *err) {
    qd_meter meter = {"upload", qd_inventory_bytes(files)};
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        const char *relative = qd_json_string(file, "path");
        QD_AUTOFREE char *path = qd_format("%s/%s", folder, relative);
        QD_AUTOFREE char *escaped = qd_url_escape(relative);
        QD_AUTOFREE char *file_place = qd_format("%s/files/%s", place, escaped);
        json_auto_t *metadata = json_pack("{ss ss ss}", "checkpoint", qd_path_name(place), "path",
                                          relative, "sha256", qd_json_string(file, "sha256"));
        if (!send_file(connection, workspace, path, file_place, metadata, &meter, err))
            return false;
    }
    return true;
}

bool qd_upload_folder(qd_connection *connection, qd_workspace *workspace, const char *name,
                      const char *folder, const json_t *files, bool again, qd_error *err) {
    QD_AUTOFREE char *place = qd_format("/v1/checkpoints/%s", name);
    json_auto_t *missing = again ? NULL : files_missing(connection, place, files);
    if (!send_files(connection, workspace, folder, again ? files : missing, place, err))
        return false;
    qd_screen_progress("check", 0, 0, 0);
    QD_AUTOFREE char *seal = qd_format("%s/seal", place);
    return qd_connection_tell(connection, &(qd_exchange){"POST", seal}, err) ||
           qd_fail_within(err, "%s", folder);
}

bool qd_upload_corpus(qd_connection *connection, qd_workspace *workspace, const char *name,
                      const char *path, const json_t *identity, qd_error *err) {
    struct stat status;
    qd_meter meter = {"upload", stat(path, &status) == 0 ? status.st_size : 0};
    json_auto_t *metadata = json_pack("{ss}", "corpus", name);
    json_object_update(metadata, (json_t *)identity);
    QD_AUTOFREE char *place = qd_format("/v1/corpora/%s", name);
    return send_file(connection, workspace, path, place, metadata, &meter, err);
}
