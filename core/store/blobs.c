#include "core/store/blobs.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/store/database.h"

char *qd_blob_path(const qd_store *store, const json_t *file) {
    return qd_format("%s/files/%s", store->folder, qd_json_string(file, "sha256"));
}

const char *qd_blob_damage(const qd_store *store, const json_t *file) {
    QD_AUTOFREE char *blob = qd_blob_path(store, file);
    qd_digest digest;
    if (!qd_file_hash(blob, &digest, &(int64_t){0}, &(qd_error){0}))
        return qd_path_exists(blob) ? "cannot be read" : "is missing";
    return qd_json_is(file, "sha256", digest.hex) ? NULL : "has changed";
}

static bool is_same_file(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* In one step, since others may be opening it. */
static bool replace(qd_store *store, const char *source, const json_t *file, qd_error *err) {
    QD_LOCKED(store);
    const char *hash = qd_json_string(file, "sha256");
    QD_AUTOFREE char *blob = qd_blob_path(store, file);
    json_auto_t *owners =
        qd_db_query(store, err, "SELECT 1 FROM files WHERE sha256 = ?1 LIMIT 1", "[s]", hash);
    if (!json_array_size(owners) && !qd_path_exists(blob)) /* it is new */
        return owners != NULL;
    QD_AUTOFREE char *next = qd_format("%s/staging/%s", store->folder, hash);
    bool ok = (link(source, next) == 0 && rename(next, blob) == 0) ||
              qd_fail_errno(err, "Cannot store %s", qd_json_string(file, "path"));
    unlink(next);
    if (ok)
        qd_log("Mended files/%s", hash);
    return ok && qd_folder_sync_for(blob, err);
}

bool qd_blobs_mend(qd_store *store, const char *folder, const json_t *files, qd_error *err) {
    size_t i;
    const json_t *file;
    json_array_foreach (files, i, file) {
        QD_AUTOFREE char *source = qd_format("%s/%s", folder, qd_json_string(file, "path"));
        QD_AUTOFREE char *blob = qd_blob_path(store, file);
        if (!is_same_file(source, blob) && qd_blob_damage(store, file) &&
            !replace(store, source, file, err))
            return false;
    }
    return true;
}

bool qd_blobs_adopt(qd_store *store, const char *folder, const json_t *files, qd_error *err) {
    if (!qd_db_run(store, err,
                   "INSERT OR IGNORE INTO garbage SELECT 'files', json_extract(value, '$.sha256') "
                   "AS hash FROM json_each(?1) WHERE hash NOT IN (SELECT sha256 FROM files)",
                   "[O]", files))
        return false;
    size_t i;
    const json_t *file;
    json_array_foreach (files, i, file) {
        const char *path = qd_json_string(file, "path");
        QD_AUTOFREE char *source = qd_format("%s/%s", folder, path);
        QD_AUTOFREE char *blob = qd_blob_path(store, file);
        if (link(source, blob) != 0 && errno != EEXIST)
            return qd_fail_errno(err, "Cannot store %s", path);
        if (i + 1 == json_array_size(files))
            return qd_folder_sync_for(blob, err);
    }
    return true;
}
