#include "core/store/audit.h"

#include <stdio.h>

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/database.h"
#include "core/store/garbage.h"

#define CURE                                                                                       \
    "Restore the latest quantd.db, with the quantd.db-wal that was beside it, if any, and no "     \
    "other. If there is none, run `quantd recover` with the same --data, which sets aside what "   \
    "the database does not know."

/* The subfolders are made only once the database has its tables, so without those they are all
 * somebody's own, or the rest of a store. */
static json_t *find_strays(qd_store *store, bool garbage_too, qd_error *err) {
    if (store->version)
        return qd_garbage_strays(store, garbage_too, err);
    json_t *strays = json_array();
    for (const char *const *name = qd_store_subfolders; *name; name++) {
        QD_AUTOFREE char *path = qd_store_path(store, *name);
        if (qd_path_exists(path))
            json_array_append_new(strays, json_string(*name));
    }
    return strays;
}

bool qd_audit(qd_store *store, qd_error *err) {
    bool behind;
    json_auto_t *strays =
        qd_db_is_behind(store, &behind, err) ? find_strays(store, false, err) : NULL;
    if (!strays)
        return false;
    const char *first = json_string_value(json_array_get(strays, 0));
    QD_AUTOFREE char *database = qd_store_path(store, "quantd.db");
    if (first && !store->version)
        return qd_fail(err, QD_CONFLICT,
                       "It has %s/ but %s quantd.db. Nothing was deleted. If these are not "
                       "quantd's files, give another folder with --data. " CURE,
                       first, qd_path_exists(database) ? "an empty" : "no");
    if (first)
        return qd_fail(err, QD_CONFLICT,
                       "quantd.db is older than the folder, and does not know %zu of its entries, "
                       "such as %s. Nothing was deleted. " CURE,
                       json_array_size(strays), first);
    return !behind || qd_fail(err, QD_CONFLICT,
                              "quantd.db is older than the folder, and lacks changes that were "
                              "made to it. Nothing was deleted. " CURE);
}

bool qd_audit_set_aside(qd_store *store, char **aside, qd_error *err) {
    /* What an older database takes for garbage may have been stored again since. */
    json_auto_t *strays = find_strays(store, true, err);
    *aside = json_array_size(strays) ? qd_store_path(store, "set-aside-XXXXXX") : NULL;
    if (*aside && !mkdtemp(*aside))
        return qd_fail_errno(err, "Cannot make a folder");
    for (size_t i = 0; i < json_array_size(strays); i++) {
        const char *relative = json_string_value(json_array_get(strays, i));
        QD_AUTOFREE char *from = qd_store_path(store, relative);
        QD_AUTOFREE char *to = qd_format("%s/%s", *aside, relative);
        if (!qd_folder_make_for(to, err))
            return false;
        if (rename(from, to) != 0)
            return qd_fail_errno(err, "Cannot move %s", relative);
    }
    return strays != NULL;
}
