#include "core/store/check.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/audit.h"
#include "core/store/blobs.h"
#include "core/store/database.h"

static bool check_database(qd_store *store, json_t *faults, qd_error *err) {
    json_auto_t *rows = qd_db_query(store, err, "PRAGMA integrity_check", "[]");
    size_t i;
    const json_t *row;
    json_array_foreach (rows, i, row)
        if (!qd_json_is(row, "integrity_check", "ok"))
            json_array_append_new(
                faults, json_sprintf("quantd.db is damaged: %s. Restore it from a backup.",
                                     qd_json_string(row, "integrity_check")));
    return rows != NULL;
}

/* Its owners are looked up afterwards, so a file that was deleted meanwhile is no fault. */
static bool check_file(qd_store *store, const json_t *file, json_t *faults, qd_error *err) {
    const char *hash = qd_json_string(file, "sha256"), *fault = qd_blob_damage(store, file);
    if (!fault)
        return true;
    json_auto_t *owners =
        qd_db_query(store, err,
                    "SELECT coalesce(kind, 'unsealed checkpoint') AS kind, name, path FROM files "
                    "LEFT JOIN objects USING (space, name) WHERE sha256 = ?1",
                    "[s]", hash);
    size_t i;
    const json_t *owner;
    json_array_foreach (owners, i, owner)
        json_array_append_new(faults, json_sprintf("The file %s of the %s '%s' %s (files/%s).",
                                                   qd_json_string(owner, "path"),
                                                   qd_json_string(owner, "kind"),
                                                   qd_json_string(owner, "name"), fault, hash));
    return owners != NULL;
}

static json_t *check(qd_store *store, qd_error *err) {
    json_auto_t *faults = json_array();
    if (!qd_audit(store, err))
        return NULL;
    if (!store->version) {
        qd_error_set(err, QD_NOT_FOUND,
                     "It has no database. Name the server's folder with --data.");
        return NULL;
    }
    json_auto_t *files =
        check_database(store, faults, err)
            ? qd_db_query(store, err, "SELECT DISTINCT sha256, bytes FROM files", "[]")
            : NULL;
    json_int_t bytes = 0;
    size_t i;
    const json_t *file;
    json_array_foreach (files, i, file) {
        if (!check_file(store, file, faults, err))
            return NULL;
        bytes += qd_json_integer(file, "bytes");
    }
    return files ? json_pack("{sI sI sO}", "files", (json_int_t)json_array_size(files), "bytes",
                             bytes, "faults", faults)
                 : NULL;
}

json_t *qd_store_check(const char *folder, qd_error *err) {
    qd_store *store = qd_store_new();
    store->folder = qd_format("%s", folder);
    json_t *report = qd_db_open(store, false, err) ? check(store, err) : NULL;
    if (!report)
        qd_error_prefix(err, "The data folder %s", folder);
    qd_store_close(store);
    return report;
}
