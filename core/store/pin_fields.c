#include "core/store/pin_fields.h"

#include "core/base/file.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/blobs.h"
#include "core/text/former_field.h"

/* SQL for the documents in `column` that have the corpus ?3 at the path ?1, and get the field ?2.
 */
#define PIN(table, column)                                                                         \
    "UPDATE " table " SET " column " = json_set(" column ", ?1 || '.field', ?2) WHERE "            \
    "json_extract(" column ", ?1 || '.sha256') = ?3 AND "                                          \
    "json_extract(" column ", ?1 || '.format') = ?4 AND "                                          \
    "json_extract(" column ", ?1 || '.field') IS NULL"

/* A job that is retried reads its plan from its folder. */
static bool save_plans(qd_store *store, const json_t *corpus, qd_error *err) {
    json_auto_t *jobs = qd_db_query(
        store, err, "SELECT id, plan FROM jobs WHERE state != 'succeeded' AND instr(inputs, ?1)",
        "[s]", qd_json_string(corpus, "sha256"));
    bool ok = jobs != NULL;
    for (size_t i = 0; ok && i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        QD_AUTOFREE char *path =
            qd_format("%s/jobs/%s/job.json", store->folder, qd_json_string(job, "id"));
        ok = !qd_path_exists(path) || qd_json_save(path, json_object_get(job, "plan"), err);
    }
    return ok;
}

static bool pin(qd_store *store, const json_t *corpus, const char *field, qd_error *err) {
    static const char *const paths[] = {"$", "$.inputs.corpus", "$.inputs.evaluation_corpus"};
    static const char *const statements[] = {PIN("objects", "record"), PIN("jobs", "plan")};
    for (size_t i = 0; i < QD_COUNT(paths); i++)
        for (size_t k = 0; k < QD_COUNT(statements); k++)
            if (!qd_db_run(store, err, statements[k], "[ssss]", paths[i], field,
                           qd_json_string(corpus, "sha256"), qd_json_string(corpus, "format")))
                return false;
    return save_plans(store, corpus, err);
}

bool qd_db_pin_fields(qd_store *store, qd_error *err) {
    json_auto_t *corpora =
        qd_db_query(store, err,
                    "SELECT DISTINCT json_extract(record, '$.sha256') AS sha256,"
                    "  json_extract(record, '$.format') AS format FROM objects"
                    "  WHERE kind = 'corpus' AND json_extract(record, '$.field') IS NULL",
                    "[]");
    bool ok = corpora != NULL;
    for (size_t i = 0; ok && i < json_array_size(corpora); i++) {
        const json_t *corpus = json_array_get(corpora, i);
        QD_AUTOFREE char *path = qd_blob_path(store, corpus);
        const char *field = qd_corpus_former_field(path, qd_json_string(corpus, "format"));
        ok = !field || pin(store, corpus, field, err);
    }
    return ok;
}
