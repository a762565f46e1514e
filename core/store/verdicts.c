#include "core/store/verdicts.h"

#include "core/base/json.h"
#include "core/store/database.h"
#include "core/store/objects.h"

bool qd_verdicts_record(qd_store *store, const char *id, const json_t *status, const json_t *result,
                        qd_error *err) {
    const json_t *given = json_object_get(result, "gates"),
                 *input = json_object_get(json_object_get(status, "inputs"), "artifact");
    const char *name = qd_json_string(input ? input : status, "name");
    if (!json_array_size(given) || !name)
        return true;
    json_auto_t *record = qd_object_find(store, "artifact", name, err);
    if (!record) /* the job failed before it had one */
        return err->code == QD_NOT_FOUND;

    json_t *verdicts = json_array(), *verdict;
    size_t i;
    json_array_foreach (json_object_get(record, "gates"), i, verdict) {
        /* Those that came with the manifest name no job, and are its maker's. */
        if (!qd_json_is(qd_json_string(verdict, "job") ? verdict : record, "job", id))
            json_array_append(verdicts, verdict);
    }
    json_array_foreach (given, i, verdict) {
        json_t *own = json_copy(verdict);
        json_object_set_new(own, "job", json_string(id));
        json_array_append_new(verdicts, own);
    }
    json_object_set_new(record, "gates", verdicts);
    return qd_db_run(store, err,
                     "UPDATE objects SET record = ?2 WHERE space = 'model' AND name = ?1", "[sO]",
                     name, record);
}
