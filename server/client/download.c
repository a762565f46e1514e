#include "server/client/download.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/export/artifact.h"
#include "core/plan/gates.h"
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

static bool fetch_file(qd_connection *connection, const json_t *record, const json_t *file,
                       const char *folder, qd_meter *meter, qd_error *err) {
    const char *relative = qd_json_string(file, "path");
    QD_AUTOFREE char *name = qd_url_escape(qd_json_string(record, "name"));
    QD_AUTOFREE char *escaped = qd_url_escape(relative);
    QD_AUTOFREE char *source = qd_format("/v1/artifacts/%s/files/%s", name, escaped);
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, relative);
    qd_exchange get = {"GET", source, .to = qd_json_integer(file, "bytes"), .meter = meter};
    /* The second try starts afresh, in case a crash spoilt what was there. */
    for (int tries = 0; tries < 2; tries++) {
        qd_digest digest;
        if (!fetch_rest(connection, get, path, err) ||
            !qd_file_hash(path, &digest, &(int64_t){0}, err))
            return false;
        if (qd_json_is(file, "sha256", digest.hex))
            return true;
        unlink(path);
    }
    return qd_fail(
        err, QD_DAMAGED,
        "%s arrived twice with the wrong SHA-256. Check the server's disk and any proxy. "
        "If the same command then finds it so again, it makes the artifact anew.",
        relative);
}

static bool write_file(const char *folder, const char *relative, const char *text, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", folder, relative);
    FILE *file = start(path, "we", err);
    if (file)
        fputs(text, file);
    return file && finish(file, path, err);
}

/* Whether OUT needs the file. It fails where OUT has one that the client did not write. */
static bool check_wanted(const qd_workspace *workspace, const char *relative, const char *sha256,
                         bool *wanted, qd_error *err) {
    QD_AUTOFREE char *path = qd_format("%s/%s", workspace->out, relative);
    *wanted = !workspace->delivered || !qd_path_exists(path);
    if (*wanted)
        return true;
    qd_digest digest;
    if (!qd_file_hash(path, &digest, &(int64_t){0}, err))
        return false;
    *wanted = !sha256 || strcmp(digest.hex, sha256) != 0;
    const json_t *written =
        json_object_get(json_object_get(workspace->notes, "delivered"), "files");
    return !*wanted || qd_json_is(written, relative, digest.hex) ||
           qd_fail(err, QD_CONFLICT,
                   "%s has been changed since quantd wrote it. Move it, and run the same command "
                   "again.",
                   path);
}

static bool move_file(void *context, const char *relative, qd_error *err) {
    const char *const *folders = context;
    QD_AUTOFREE char *from = qd_format("%s/%s", folders[0], relative);
    QD_AUTOFREE char *to = qd_format("%s/%s", folders[1], relative);
    return qd_user_folder_make_for(to, err) &&
           (rename(from, to) == 0 || qd_fail_errno(err, "Cannot move %s to %s", from, to)) &&
           qd_folder_sync_for(to, err);
}

/* Fills `staged` with what OUT lacks, and `hashes` with every file's. */
static bool stage(qd_connection *connection, const qd_workspace *workspace, const json_t *record,
                  const char *staged, json_t *hashes, qd_error *err) {
    const json_t *files = json_object_get(record, "files");
    qd_meter meter = {"download", qd_inventory_bytes(files)};
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        const char *relative = qd_json_string(file, "path");
        if (!qd_relative_path_check(relative ? relative : "", err))
            return qd_fail_within(err, "The server lists a file that cannot be saved");
        bool wanted;
        if (!check_wanted(workspace, relative, qd_json_string(file, "sha256"), &wanted, err) ||
            (wanted && !fetch_file(connection, record, file, staged, &meter, err)))
            return false;
        meter.done += qd_json_integer(file, "bytes");
        json_object_set(hashes, relative, json_object_get(file, "sha256"));
    }
    return true;
}

/* A stored artifact never changes, so a gate that was judged after it was made is only in its
 * record. The copy that leaves the server must show a miss all the same. */
static bool record_miss(const char *folder, const json_t *diagnostics, json_t *hashes,
                        qd_error *err) {
    static const char *const rewritten[] = {"README.md", "quantd.json"};
    json_t *verdicts = json_object_get(diagnostics, "gates");
    if (!qd_gates_missed(verdicts))
        return true;
    json_auto_t *manifest = qd_artifact_manifest(folder, err);
    if (!manifest || qd_gates_missed(json_object_get(manifest, "gates")))
        return manifest != NULL;
    json_object_set(manifest, "gates", verdicts);
    bool ok = qd_artifact_describe_again(folder, manifest, diagnostics, err);
    mode_t mask = umask(0);
    umask(mask);
    for (size_t i = 0; ok && i < QD_COUNT(rewritten); i++) {
        QD_AUTOFREE char *path = qd_format("%s/%s", folder, rewritten[i]);
        chmod(path, 0666 & ~mask); /* as the rest, where the server's own files are private */
        qd_digest digest;
        ok = qd_file_hash(path, &digest, &(int64_t){0}, err) &&
             json_object_set_new(hashes, rewritten[i], json_string(digest.hex)) == 0;
    }
    return ok;
}

bool qd_download_artifact(qd_connection *connection, qd_workspace *workspace, const json_t *record,
                          const json_t *diagnostics, qd_error *err) {
    const json_t *files = json_object_get(record, "files");
    if (!json_array_size(files))
        return qd_fail(err, QD_REMOTE,
                       "The server lists no files for the artifact. Check --server.");
    /* Named for its content, so that two artifacts never mix. */
    QD_AUTOFREE char *listing = json_dumps(files, JSON_SORT_KEYS);
    QD_AUTOFREE char *staged = qd_format("%s/" QD_WORK_DOWNLOADS "/%.20s", workspace->folder,
                                         qd_hash(listing, strlen(listing)).hex);
    QD_AUTOFREE char *text = qd_json_text(diagnostics);
    qd_digest digest = qd_hash(text, strlen(text));
    json_auto_t *hashes = json_pack("{ss}", QD_DIAGNOSTICS_FILE, digest.hex);
    bool wanted;
    if (!check_wanted(workspace, QD_DIAGNOSTICS_FILE, digest.hex, &wanted, err) ||
        !stage(connection, workspace, record, staged, hashes, err) ||
        !write_file(staged, QD_DIAGNOSTICS_FILE, text, err))
        return false;
    const char *folders[] = {staged, workspace->out};
    bool ok = workspace->delivered ? qd_folder_walk(staged, move_file, folders, err) &&
                                         record_miss(workspace->out, diagnostics, hashes, err)
                                   : record_miss(staged, diagnostics, hashes, err) &&
                                         qd_workspace_publish(workspace, staged, err);
    return ok &&
           qd_workspace_note(workspace, "delivered",
                             json_pack("{sO* sO}", "fingerprint",
                                       json_object_get(record, "fingerprint"), "files", hashes),
                             err);
}
