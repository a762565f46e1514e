#include "core/store/lifecycle.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/audit.h"
#include "core/store/database.h"
#include "core/store/garbage.h"
#include "core/store/objects.h"
#include "core/store/partials.h"
#include "core/store/pin_fields.h"
#include "core/store/queue.h"

static bool finish_migration(qd_store *store, size_t version, qd_error *err) {
    return version != QD_SCHEMA_WITH_PINNED_FIELDS || qd_db_pin_fields(store, err);
}

static bool take_folder(qd_store *store, const char *folder, qd_error *err) {
    if (!qd_folder_make(folder, err))
        return false;
    store->folder = realpath(folder, NULL);
    if (!store->folder)
        return qd_fail_errno(err, "Cannot find it");
    QD_AUTOFREE char *lock = qd_store_path(store, "lock");
    store->folder_lock = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (store->folder_lock >= 0 && flock(store->folder_lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno != EWOULDBLOCK)
        return qd_fail_errno(err, "Cannot lock it");
    return qd_fail(
        err, QD_CONFLICT,
        "Another quantd is using it. Stop that one, or give another folder with --data.");
}

/* Workers name an entry KIND-HASH. Anything else is an operator's, as where cache/ is a link. */
static bool is_cache_entry(const char *name) {
    const char *hash = name + strspn(name, "abcdefghijklmnopqrstuvwxyz");
    return *hash == '-' && strspn(hash + 1, "0123456789abcdef") == sizeof(qd_digest) - 1;
}

static bool remove_if_old(void *folder, const char *name, qd_error *err) {
    (void)err;
    QD_AUTOFREE char *path = qd_format("%s/%s", (char *)folder, name);
    struct stat status;
    if (is_cache_entry(name) && lstat(path, &status) == 0 &&
        time(NULL) - status.st_mtime > (time_t)QD_CACHE_DAYS * 24 * 3600)
        unlink(path);
    return true;
}

/* Only while no worker could be reading it. */
static bool expire_cache(qd_store *store, qd_error *err) {
    json_auto_t *held =
        qd_db_query(store, err, "SELECT 1 FROM jobs WHERE active = 1 AND held = 1", "[]");
    QD_AUTOFREE char *cache = qd_store_path(store, "cache");
    return held && (json_array_size(held) || !qd_path_exists(cache) ||
                    qd_folder_list(cache, remove_if_old, cache, err));
}

bool qd_store_collect(qd_store *store, qd_error *err) {
    QD_LOCKED(store);
    bool ok = qd_drafts_expire(store, err) && qd_partials_expire(store, err);
    qd_garbage_collect_all(store);
    return ok && expire_cache(store, err);
}

static bool remove_entry(void *folder, const char *name, qd_error *err) {
    (void)err;
    QD_AUTOFREE char *path = qd_format("%s/%s", (char *)folder, name);
    qd_path_remove(path);
    return true;
}

/* In place, since a full disk might not give the folder back. A link to elsewhere is not followed.
 */
static bool empty_staging(const qd_store *store, qd_error *err) {
    QD_AUTOFREE char *staging = qd_store_path(store, "staging");
    unlink(staging);
    return !qd_path_exists(staging) || qd_folder_list(staging, remove_entry, staging, err);
}

static bool tidy(qd_store *store, qd_error *err) {
    if (!empty_staging(store, err))
        return false;
    for (const char *const *name = qd_store_subfolders; *name; name++) {
        QD_AUTOFREE char *path = qd_store_path(store, *name);
        if (!qd_folder_make(path, err))
            return false;
    }
    return qd_jobs_recover(store, err) && qd_store_collect(store, err);
}

qd_store *qd_store_open(const char *folder, qd_error *err) {
    qd_store *store = qd_store_new();
    if (take_folder(store, folder, err) && qd_db_open(store, true, err) && qd_audit(store, err) &&
        qd_db_take_up(store, finish_migration, err) && tidy(store, err))
        return store;
    qd_error_prefix(err, "The data folder %s", folder);
    qd_store_close(store);
    return NULL;
}

/* A draft may have been sealed since, so it gets its days anew. The commit also notes the revision.
 */
static bool accept_database(qd_store *store, qd_error *err) {
    QD_LOCKED(store);
    bool ok = qd_db_begin(store, err) && qd_db_run(store, err, "DELETE FROM garbage", "[]") &&
              qd_db_run(store, err,
                        "UPDATE files SET added_at = strftime('%s') WHERE space = 'draft'", "[]") &&
              qd_partials_renew(store, err);
    return qd_db_end(store, ok, err);
}

bool qd_store_recover(const char *folder, char **aside, qd_error *err) {
    qd_store *store = qd_store_new();
    *aside = NULL;
    bool ok = (qd_path_exists(folder) || qd_fail_errno(err, "Cannot find it")) &&
              take_folder(store, folder, err) && qd_db_open(store, true, err) &&
              qd_audit_set_aside(store, aside, err) &&
              qd_db_take_up(store, finish_migration, err) && accept_database(store, err);
    qd_store_close(store);
    return ok || qd_fail_within(err, "The data folder %s", folder);
}
