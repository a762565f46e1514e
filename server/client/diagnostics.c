#include "server/client/diagnostics.h"

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/eval/experts.h"

static json_t *parts_of(const json_t *diagnostics, const char *const *names, size_t count) {
    json_t *parts = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set(parts, names[i], json_object_get(diagnostics, names[i]));
    return parts;
}

/* The job's result has verdicts even where its evaluation failed. */
static json_t *fetch(qd_connection *connection, const json_t *job, qd_error *err) {
    json_t *diagnostics =
        qd_connection_get(connection, "job", qd_json_string(job, "id"), "/diagnostics", err);
    if (!diagnostics && err->code == QD_NOT_FOUND)
        diagnostics = json_object();
    json_object_set(diagnostics, "gates", json_object_get(json_object_get(job, "result"), "gates"));
    return diagnostics;
}

json_t *qd_diagnostics_fetch(qd_connection *connection, const json_t *job, const json_t *evaluation,
                             qd_error *err) {
    static const char *const of_calibration[] = {"prior", "layers", "tensors"};
    json_auto_t *made = fetch(connection, job, err);
    if (!made || !evaluation)
        return json_incref(made);
    json_t *measured = fetch(connection, evaluation, err);
    json_auto_t *kept = parts_of(made, of_calibration, QD_COUNT(of_calibration));
    json_t *layers = json_object_get(kept, "layers"), *layer;
    size_t i;
    json_array_foreach (layers, i, layer)
        json_object_update(layer, json_array_get(json_object_get(measured, "layers"), i));
    json_object_update(measured, kept);
    json_object_update_new(measured, qd_experts_part(layers));
    return measured;
}

/* A list of what may go, so that a part that is added later stays private until it is named. */
json_t *qd_diagnostics_figures(const json_t *diagnostics) {
    static const char *const figures[] = {
        "domains",       "gates",    "perplexity",  "flips",          "accuracy", "reference",
        "stability_lag", "mse_prob", "post_commit", "prior",          "layers",   "experts",
        "conditions",    "tensors",  "tasks",       "tokens_per_step"};
    return parts_of(diagnostics, figures, QD_COUNT(figures));
}
