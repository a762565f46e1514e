#include "core/store/store.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/database.h"
#include "core/store/reserve.h"

void qd_store_close(qd_store *store) {
    if (!store)
        return;
    sqlite3_close(store->reader);
    sqlite3_close(store->database);
    if (store->revision_file >= 0) {
        qd_reserve_fill(&(qd_error){0}); /* with the room that the log had */
        close(store->revision_file);
    }
    if (store->folder_lock >= 0)
        close(store->folder_lock);
    free(store->folder);
    free(store);
}

char *qd_store_path(const qd_store *store, const char *relative) {
    return qd_format("%s/%s", store->folder, relative);
}

int64_t qd_store_free_bytes(const qd_store *store) {
    struct statvfs disk = {0};
    statvfs(store->folder, &disk);
    return (int64_t)(disk.f_bavail * disk.f_frsize);
}

json_t *qd_store_census(qd_store *store, qd_error *err) {
    json_auto_t *rows = qd_db_query(
        store, err,
        "SELECT state AS what, count(*) AS amount FROM jobs GROUP BY state"
        " UNION ALL SELECT kind, count(*) FROM objects GROUP BY kind"
        " UNION ALL SELECT 'bytes', sum(bytes) FROM (SELECT DISTINCT sha256, bytes FROM files)"
        " UNION ALL SELECT 'partials', count(*) FROM partials WHERE offset < length"
        " UNION ALL SELECT 'deliveries', count(*) FROM deliveries",
        "[]");
    json_t *counts = rows ? json_object() : NULL;
    size_t i;
    const json_t *row;
    json_array_foreach (rows, i, row)
        json_object_set(counts, qd_json_string(row, "what"), json_object_get(row, "amount"));
    return counts;
}

void qd_store_interrupt(qd_store *store) {
    QD_LOCKED(store);
    store->interrupted = true;
    pthread_cond_broadcast(&store->jobs_changed);
}

bool qd_store_sleep(qd_store *store, double seconds) {
    QD_LOCKED(store);
    struct timespec deadline = qd_db_deadline(seconds);
    while (!store->interrupted && qd_db_await_change(store, &deadline))
        continue;
    return !store->interrupted;
}

bool qd_store_interrupted(qd_store *store) {
    return store->interrupted;
}
