#include "core/store/partials.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/database.h"
#include "core/store/garbage.h"
#include "core/store/reserve.h"

static json_int_t expiry(void) {
    return (json_int_t)time(NULL) + (json_int_t)QD_PARTIAL_DAYS * 24 * 3600;
}

char *qd_partial_path(const qd_store *store, const char *id) {
    return qd_format("%s/uploads/%s", store->folder, id);
}

json_t *qd_partial_new(qd_store *store, int64_t length, const char *metadata, qd_error *err) {
    if (!qd_reserve_fill(err))
        return NULL;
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

bool qd_partial_delete(qd_store *store, const char *id, qd_error *err) {
    json_auto_t *partial = qd_partial_find(store, id, err);
    if (!partial || !qd_db_run(store, err, "DELETE FROM partials WHERE id = ?1", "[s]", id))
        return false;
    qd_garbage_collect(store, "uploads");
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

/* A file that is shorter than its row says would be made up with zeros. */
static bool check_whole(qd_store *store, const char *id, const char *path, int64_t offset,
                        qd_error *err) {
    struct stat status = {0};
    if (stat(path, &status) != 0 && errno != ENOENT)
        return qd_fail_errno(err, "Cannot open the upload");
    return status.st_size >= offset ||
           (qd_partial_delete(store, id, err) &&
            qd_fail(err, QD_NOT_FOUND,
                    "The upload's bytes are gone from the disk. Start it anew."));
}

/* So that it cannot expire while it is written. It may have done so just now. */
static bool renew(qd_store *store, const char *id, qd_error *err) {
    return qd_db_run(store, err,
                     "UPDATE partials SET expires_at = ?2 WHERE id = ?1 AND expires_at < ?2 - 3600",
                     "[sI]", id, expiry()) &&
           qd_db_succeeded(qd_partial_find(store, id, err));
}

int qd_partial_open(qd_store *store, const json_t *partial, qd_error *err) {
    const char *id = qd_json_string(partial, "id");
    QD_AUTOFREE char *path = qd_partial_path(store, id);
    off_t offset = qd_json_integer(partial, "offset");
    if (!renew(store, id, err) || !check_whole(store, id, path, offset, err) ||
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
    qd_garbage_collect(store, "uploads");
    return true;
}

bool qd_partials_expire(qd_store *store, qd_error *err) {
    return qd_db_run(store, err, "DELETE FROM partials WHERE expires_at < ?1", "[I]",
                     (json_int_t)time(NULL));
}

bool qd_partials_renew(qd_store *store, qd_error *err) {
    return qd_db_run(store, err, "UPDATE partials SET expires_at = ?1", "[I]", expiry());
}
