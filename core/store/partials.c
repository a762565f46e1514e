#include "core/store/partials.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/database.h"

static json_int_t expiry(void) {
    return (json_int_t)time(NULL) + (json_int_t)QD_PARTIAL_DAYS * 24 * 3600;
}

char *qd_partial_path(const qd_store *store, const char *id) {
    return qd_format("%s/uploads/%s", store->folder, id);
}

json_t *qd_partial_new(qd_store *store, int64_t length, const char *metadata, qd_error *err) {
    json_auto_t *rows =
        qd_db_query(store, err,
                    "INSERT INTO partials SELECT lower(hex(randomblob(16))), ?1, 0, ?2, ?3 WHERE"
                    "  (SELECT count(*) FROM partials WHERE offset < length) < ?4 RETURNING *",
                    "[IsIi]", (json_int_t)length, metadata, expiry(), QD_MAX_PARTIALS);
    if (rows && !json_array_size(rows))
        qd_error_set(err, QD_CONFLICT,
                     "There are already %d unfinished uploads, the limit. Finish or delete some.",
                     QD_MAX_PARTIALS);
    return json_incref(json_array_get(rows, 0));
}

json_t *qd_partial_find(qd_store *store, const char *id, qd_error *err) {
    json_auto_t *rows = qd_db_query(store, err, "SELECT * FROM partials WHERE id = ?1", "[s]", id);
    if (rows && !json_array_size(rows))
        qd_error_set(err, QD_NOT_FOUND,
                     "There is no upload '%.200s'. Start one with POST /v1/uploads.", id);
    return json_incref(json_array_get(rows, 0));
}

static void remove_file(const qd_store *store, const char *id) {
    QD_AUTOFREE char *path = qd_partial_path(store, id);
    qd_path_remove(path);
}

bool qd_partial_delete(qd_store *store, const char *id, qd_error *err) {
    json_auto_t *partial = qd_partial_find(store, id, err);
    if (!partial || !qd_db_run(store, err, "DELETE FROM partials WHERE id = ?1", "[s]", id))
        return false;
    remove_file(store, id);
    return true;
}

/* A daemon that was killed while publishing leaves the file whole, and linked into files/. Cutting
 * it would cut the stored one, so the part that is kept is copied instead. */
static bool unshare_file(const char *path, int64_t kept, qd_error *err) {
    struct stat status;
    if (stat(path, &status) != 0 || status.st_nlink == 1)
        return true;
    qd_mapping shared;
    bool ok =
        qd_mapping_open(&shared, path, err) && qd_file_write(path, shared.bytes, (size_t)kept, err);
    qd_mapping_close(&shared);
    return ok;
}

int qd_partial_open(qd_store *store, const json_t *partial, qd_error *err) {
    QD_AUTOFREE char *path = qd_partial_path(store, qd_json_string(partial, "id"));
    off_t offset = qd_json_integer(partial, "offset");
    /* So that it cannot expire while it is written. */
    if (!qd_db_run(store, err,
                   "UPDATE partials SET expires_at = ?2 WHERE id = ?1 AND expires_at < ?2 - 3600",
                   "[sI]", qd_json_string(partial, "id"), expiry()) ||
        !unshare_file(path, offset, err))
        return -1;
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, offset) != 0)
        qd_error_set_errno(err, "Cannot open the upload");
    else if (offset || qd_folder_sync_for(path, err))
        return file;
    if (file >= 0)
        close(file);
    return -1;
}

bool qd_partial_commit(qd_store *store, const char *id, int file, int64_t offset, qd_error *err) {
    if (fdatasync(file) != 0)
        return qd_fail_errno(err, "Cannot write the upload");
    return qd_db_run(store, err, "UPDATE partials SET offset = ?2, expires_at = ?3 WHERE id = ?1",
                     "[sII]", id, (json_int_t)offset, expiry());
}

bool qd_partial_complete(qd_store *store, const char *id, qd_error *err) {
    if (!qd_db_run(store, err, "UPDATE partials SET offset = length WHERE id = ?1", "[s]", id))
        return false;
    remove_file(store, id);
    return true;
}

bool qd_partials_expire(qd_store *store, qd_error *err) {
    return qd_db_run(store, err, "DELETE FROM partials WHERE expires_at < ?1", "[I]",
                     (json_int_t)time(NULL)) &&
           qd_db_sweep(store, "uploads", "SELECT 1 FROM partials WHERE id = ?1 AND offset < length",
                       err);
}
