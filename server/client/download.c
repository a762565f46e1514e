#include "server/client/download.h"

#include <string.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/names.h"
#include "server/client/inventory.h"

/* Syncs and closes. */
static bool finish(FILE *file, const char *path, qd_error *err) {
    bool ok = (!ferror(file) && fflush(file) == 0 && fsync(fileno(file)) == 0) ||
              qd_fail_errno(err, "Cannot write %s", path);
    fclose(file);
    return ok;
}

static FILE *start(const char *path, const char *mode, qd_error *err) {
    if (!qd_user_folder_make_for(path, err))
        return NULL;
    FILE *file = fopen(path, mode);
    if (!file)
        qd_error_set_errno(err, "Cannot create %s", path);
    return file;
}

static bool fetch_rest(qd_connection *connection, qd_exchange get, const char *path,
                       qd_error *err) {
    get.sink = start(path, "ae", err);
    if (!get.sink)
        return false;
    bool ok;
    do {
        fseeko(get.sink, 0, SEEK_END);
        get.from = ftello(get.sink);
        json_auto_t *answer =
            get.from < get.to ? qd_connection_try(connection, &get, err) : json_object();
        ok = answer != NULL;
    } while (!ok && qd_connection_pause(connection, &get, err));
    return finish(get.sink, path, err) && ok;
}

static bool fetch_file(qd_connection *connection, const char *place, const json_t *file,
                       const char *folder, qd_meter *meter, qd_error *err) {
    const char *relative = qd_json_string(file, "path");
    if (!qd_relative_path_check(relative ? relative : "", err))
        return qd_fail_within(err, "The server lists a file that cannot be saved");
    QD_AUTOFREE char *escaped = qd_url_escape(relative);
    QD_AUTOFREE char *source = qd_format("%s/files/%s", place, escaped);
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, relative);
    qd_exchange get = {"GET", source, .to = qd_json_integer(file, "bytes"), .meter = meter};
    /* The second try starts afresh, in case a crash spoilt what was there. */
    for (int tries = 0; tries < 2; tries++) {
        qd_digest digest;
        int64_t size;
        if (!fetch_rest(connection, get, path, err) || !qd_file_hash(path, &digest, &size, err))
            return false;
        if (qd_json_is(file, "sha256", digest.hex)) {
            meter->done += size;
            return true;
        }
        unlink(path);
    }
    return qd_fail(
        err, QD_REMOTE,
        "%s arrived twice with the wrong SHA-256. Check the server's disk, and any proxy.",
        relative);
}

static bool save_diagnostics(const char *folder, const json_t *diagnostics, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/" QD_DIAGNOSTICS_FILE, folder);
    QD_AUTOFREE char *text = qd_json_text(diagnostics);
    FILE *file = start(path, "we", err);
    if (file)
        fputs(text, file);
    return file && finish(file, path, err);
}

json_t *qd_download_artifact(qd_connection *connection, const qd_workspace *workspace,
                             const char *name, const json_t *diagnostics, qd_error *err) {
    QD_AUTOFREE char *escaped = qd_url_escape(name);
    QD_AUTOFREE char *place = qd_format("/v1/artifacts/%s", escaped);
    json_auto_t *record = qd_connection_ask(connection, &(qd_exchange){"GET", place}, err);
    const json_t *files = json_object_get(record, "files");
    if (record && !json_array_size(files))
        qd_error_set(err, QD_REMOTE, "The server lists no files for the artifact. Check --server.");
    if (!json_array_size(files))
        return NULL;
    /* Named for its content, so that two artifacts never mix. */
    QD_AUTOFREE char *listing = json_dumps(files, JSON_SORT_KEYS);
    qd_digest digest = qd_hash(listing, strlen(listing));
    QD_AUTOFREE char *folder = qd_format("%s/artifact-%.20s", workspace->folder, digest.hex);
    qd_meter meter = {"download", qd_inventory_bytes(files)};
    bool ok = save_diagnostics(folder, diagnostics, err);
    for (size_t i = 0; ok && i < json_array_size(files); i++)
        ok = fetch_file(connection, place, json_array_get(files, i), folder, &meter, err);
    return ok && qd_workspace_publish(workspace, folder, err) ? json_incref(record) : NULL;
}
