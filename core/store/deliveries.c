#include "core/store/deliveries.h"

#include <time.h>

#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/store/database.h"

/* Seconds after each failure: about three days in all. */
static const int waits[] = {1, 5, 30, 300, 1800, 7200, 18000, 36000, 50400, 72000, 86400};

/* A receiver asks for the rest, which can be large. */
static json_t *summary_of(const json_t *job) {
    static const char *const members[] = {"id",     "type",  "state",      "artifact",
                                          "labels", "error", "finished_at"};
    json_t *summary = json_object();
    for (size_t i = 0; i < QD_COUNT(members); i++) {
        json_t *value = json_object_get(job, members[i]);
        json_object_set(summary, members[i], value ? value : json_null());
    }
    return summary;
}

bool qd_deliveries_add(qd_store *store, const json_t *job, const char *url, qd_error *err) {
    json_auto_t *body =
        json_pack("{so so so}", "type", json_sprintf("job.%s", qd_json_string(job, "state")),
                  "timestamp", qd_timestamp(), "data", summary_of(job));
    return qd_db_run(store, err,
                     "INSERT INTO deliveries (id, job, url, body) "
                     "VALUES ('msg_' || lower(hex(randomblob(12))), ?1, ?2, ?3)",
                     "[ssO]", qd_json_string(job, "id"), url, body);
}

json_t *qd_deliveries_next(qd_store *store, const json_t *busy, qd_error *err) {
    return qd_db_query(
        store, err,
        "SELECT id, job, url, substr(url, 1, instr(url || '?', '?') - 1) AS receiver, body,"
        "  attempts, due_at FROM deliveries WHERE receiver NOT IN (SELECT value FROM json_each(?1))"
        "  ORDER BY due_at, rowid LIMIT 1",
        "[O]", busy);
}

bool qd_deliveries_report(qd_store *store, const json_t *delivery, const char *fault, bool hopeless,
                          qd_error *err) {
    QD_LOCKED(store);
    const char *id = qd_json_string(delivery, "id");
    json_int_t attempts = qd_json_integer(delivery, "attempts") + 1;
    bool again = fault && !hopeless && attempts <= (json_int_t)QD_COUNT(waits);
    json_auto_t *status = json_pack("{ss sI ss?}", "state",
                                    again   ? "pending"
                                    : fault ? "failed"
                                            : "delivered",
                                    "attempts", attempts, "detail", fault);
    bool ok =
        qd_db_begin(store, err) &&
        qd_db_run(store, err, "UPDATE jobs SET delivery = ?2 WHERE id = ?1", "[sO]",
                  qd_json_string(delivery, "job"), status) &&
        (again ? qd_db_run(store, err,
                           "UPDATE deliveries SET attempts = ?2, due_at = ?3 WHERE id = ?1",
                           "[sII]", id, attempts, (json_int_t)time(NULL) + waits[attempts - 1])
               : qd_db_run(store, err, "DELETE FROM deliveries WHERE id = ?1", "[s]", id));
    return qd_db_end(store, ok, err);
}
