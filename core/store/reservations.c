#include "core/store/reservations.h"

#include "core/base/json.h"
#include "core/store/database.h"

/* A job that has succeeded or failed stays active while its folder is tidied, but has no worker. */
#define MAY_WORK "active = 1 AND state NOT IN ('succeeded', 'failed')"

bool qd_check_name_unreserved(qd_store *store, const char *name, const char *owner, qd_error *err) {
    json_auto_t *rows = qd_db_query(
        store, err, "SELECT id FROM jobs WHERE " MAY_WORK " AND name = ?1 AND id IS NOT ?2",
        "[ss?]", name, owner);
    if (json_array_size(rows))
        return qd_fail(err, QD_CONFLICT,
                       "The name '%s' is reserved for the artifact of job %s. Choose another, or "
                       "cancel that job.",
                       name, qd_json_string(json_array_get(rows, 0), "id"));
    return rows != NULL;
}

bool qd_check_unneeded_by_jobs(qd_store *store, const char *kind, const char *name, qd_error *err) {
    json_auto_t *rows = qd_db_query(
        store, err,
        "SELECT id FROM jobs WHERE " MAY_WORK " AND (?1 = 'artifact' AND name = ?2 OR EXISTS ("
        "  SELECT 1 FROM json_each(inputs) WHERE json_extract(value, '$.kind') = ?1 AND"
        "  json_extract(value, '$.name') = ?2)) LIMIT 1",
        "[ss]", kind, name);
    if (json_array_size(rows))
        return qd_fail(err, QD_CONFLICT,
                       "Job %s still needs the %s '%s'. Wait for that job, or cancel it.",
                       qd_json_string(json_array_get(rows, 0), "id"), kind, name);
    return rows != NULL;
}
