/* Paired differences between artifacts, from evaluations that they have already had. */
#include "core/eval/compare.h"

#include <string.h>

#include "api/routes.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/store/jobs.h"
#include "core/store/objects.h"

enum { MOST_ARTIFACTS = 16, MOST_EVALUATIONS = 16 };

/* {"artifact", "bytes", "bits_per_weight", "evaluations": [{"job", "diagnostics"}]}, newest first.
 */
static json_t *evaluated(qd_store *store, const char *name, qd_error *err) {
    json_auto_t *record = qd_object_find(store, "artifact", name, err);
    json_auto_t *jobs = record ? qd_jobs_evaluating(store, record, MOST_EVALUATIONS, err) : NULL;
    if (!jobs)
        return NULL;
    json_t *evaluations = json_array(), *job;
    size_t i;
    json_array_foreach (jobs, i, job) {
        QD_AUTOFREE char *path = qd_jobs_path(store, qd_json_string(job, "id"), "diagnostics.json");
        json_auto_t *diagnostics = qd_json_load(path, 0, err);
        json_object_del(diagnostics, "layers"); /* the two large parts */
        json_object_del(diagnostics, "flip_details");
        if (json_object_get(diagnostics, "conditions"))
            json_array_append_new(evaluations,
                                  json_pack("{s:O, s:O}", "job", json_object_get(job, "id"),
                                            "diagnostics", diagnostics));
    }
    return json_pack("{s:s, s:O, s:O, s:o}", "artifact", name, "bytes",
                     json_object_get(record, "bytes"), "bits_per_weight",
                     json_object_get(record, "bits_per_weight"), "evaluations", evaluations);
}

static json_t *diagnostics_of(const json_t *evaluation) {
    return json_object_get(evaluation, "diagnostics");
}

static json_t *matching(const json_t *artifact, const json_t *baseline) {
    size_t i;
    json_t *evaluation;
    json_array_foreach (json_object_get(artifact, "evaluations"), i, evaluation)
        if (qd_comparable(diagnostics_of(baseline), diagnostics_of(evaluation)))
            return evaluation;
    return NULL;
}

/* NULL unless every artifact was evaluated as the baseline was. */
static json_t *compared(const json_t *artifacts, const json_t *baseline) {
    json_auto_t *rows = json_array();
    size_t i;
    json_t *artifact;
    json_array_foreach (artifacts, i, artifact) {
        json_t *evaluation = matching(artifact, baseline);
        if (!evaluation)
            return NULL;
        json_t *row = json_copy(artifact);
        json_object_del(row, "evaluations");
        json_object_set(row, "job", json_object_get(evaluation, "job"));
        json_object_set_new(
            row, "measures",
            qd_paired_differences(diagnostics_of(baseline), diagnostics_of(evaluation)));
        json_array_append_new(rows, row);
    }
    return json_pack("{s:O, s:O}", "baseline",
                     json_object_get(json_array_get(artifacts, 0), "artifact"), "data", rows);
}

bool qd_get_comparison(qd_request *request, qd_error *err) {
    const char *given = qd_json_string(request->query, "artifacts");
    QD_AUTOFREE char *names = qd_format("%s", given ? given : "");
    json_auto_t *artifacts = json_array();
    char *rest, *name = strtok_r(names, ", ", &rest);
    for (; name && json_array_size(artifacts) < MOST_ARTIFACTS; name = strtok_r(NULL, ", ", &rest))
        if (json_array_append_new(artifacts, evaluated(request->store, name, err)) != 0)
            return false;
    if (name || json_array_size(artifacts) < 2)
        return qd_fail(err, QD_INVALID,
                       "Name 2 to %d artifacts, as in ?artifacts=a,b. The first is the baseline.",
                       MOST_ARTIFACTS);
    size_t i;
    json_t *baseline;
    json_array_foreach (json_object_get(json_array_get(artifacts, 0), "evaluations"), i, baseline) {
        json_t *comparison = compared(artifacts, baseline);
        if (comparison)
            return qd_reply_json(request, MHD_HTTP_OK, comparison);
    }
    return qd_fail(
        err, QD_CONFLICT,
        "These artifacts have no evaluation in common. They must come from one checkpoint; "
        "then run an evaluate job for each, with the same corpus and settings.");
}
