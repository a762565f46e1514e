#include "core/store/garbage.h"

#include <string.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/database.h"
#include "core/store/reserve.h"

static const struct {
    const char *name;
    const char *is_kept; /* SQL, of the entry `entry` */
} subfolders[] = {
    {"files", "EXISTS (SELECT 1 FROM files WHERE sha256 = entry)"},
    {"jobs", "EXISTS (SELECT 1 FROM jobs WHERE id = entry)"},
    {"uploads", "EXISTS (SELECT 1 FROM partials WHERE id = entry AND offset < length)"},
};

static void collect(qd_store *store, const char *subfolder, const char *is_kept) {
    qd_error unheard;
    QD_AUTOFREE char *sql =
        qd_format("SELECT entry FROM garbage WHERE subfolder = ?1 AND NOT %s", is_kept);
    json_auto_t *rows = qd_db_query(store, &unheard, sql, "[s]", subfolder);
    json_auto_t *gone = json_array();
    size_t i;
    const json_t *row;
    json_array_foreach (rows, i, row) {
        QD_AUTOFREE char *path =
            qd_format("%s/%s/%s", store->folder, subfolder, qd_json_string(row, "entry"));
        qd_path_remove(path);
        if (!qd_path_exists(path))
            json_array_append(gone, json_object_get(row, "entry"));
    }
    /* Synced first, or a power cut could bring an entry back as a stray. */
    QD_AUTOFREE char *any = qd_format("%s/%s/any", store->folder, subfolder);
    if (json_array_size(gone) && qd_folder_sync_for(any, &unheard))
        qd_db_run(store, &unheard,
                  "DELETE FROM garbage WHERE subfolder = ?1 AND entry IN (SELECT value FROM "
                  "json_each(?2))",
                  "[sO]", subfolder, gone);
    qd_reserve_fill(&unheard);
}

void qd_garbage_collect(qd_store *store, const char *subfolder) {
    size_t i = 0;
    while (strcmp(subfolders[i].name, subfolder) != 0)
        i++;
    /* A file's name can come back, with the same content. The others' never do. */
    bool locks = strcmp(subfolder, "files") == 0;
    if (locks)
        qd_db_lock(store);
    collect(store, subfolder, subfolders[i].is_kept);
    if (locks)
        qd_db_unlock(&store);
}

void qd_garbage_collect_all(qd_store *store) {
    for (size_t i = 0; i < QD_COUNT(subfolders); i++)
        qd_garbage_collect(store, subfolders[i].name);
}

typedef struct {
    qd_store *store;
    const char *subfolder, *sql;
    json_t *strays;
} search;

static bool note_if_stray(void *context, const char *name, qd_error *err) {
    const search *self = context;
    /* Whatever is not named in hex was put here by someone else, and is left alone. */
    if (name[strspn(name, "0123456789abcdef")])
        return true;
    json_auto_t *known = qd_db_query(self->store, err, self->sql, "[ss]", name, self->subfolder);
    QD_AUTOFREE char *relative = qd_format("%s/%s", self->subfolder, name);
    QD_AUTOFREE char *path = qd_store_path(self->store, relative);
    /* A server may have removed it since it was listed. */
    if (known && !json_array_size(known) && qd_path_exists(path))
        json_array_append_new(self->strays, json_string(relative));
    return known != NULL;
}

json_t *qd_garbage_strays(qd_store *store, bool garbage_too, qd_error *err) {
    const char *is_garbage = garbage_too || store->version < QD_SCHEMA_WITH_GARBAGE
                                 ? "false"
                                 : "EXISTS (SELECT 1 FROM garbage WHERE subfolder = ?2 AND "
                                   "garbage.entry = ?1)";
    json_auto_t *strays = json_array();
    for (size_t i = 0; i < QD_COUNT(subfolders); i++) {
        QD_AUTOFREE char *folder = qd_store_path(store, subfolders[i].name);
        QD_AUTOFREE char *sql = qd_format("SELECT 1 FROM (SELECT ?1 AS entry) WHERE %s OR %s",
                                          subfolders[i].is_kept, is_garbage);
        search self = {
            .store = store, .subfolder = subfolders[i].name, .sql = sql, .strays = strays};
        if (qd_path_exists(folder) && !qd_folder_list(folder, note_if_stray, &self, err))
            return NULL;
    }
    return json_incref(strays);
}
