#include "api/planning.h"

#include <string.h>

#include "core/base/json.h"
#include "core/estimate/fit.h"
#include "core/estimate/long_job.h"
#include "core/plan/catalog.h"
#include "core/plan/plan.h"
#include "core/store/jobs.h"
#include "core/store/objects.h"

static json_t *find_record(void *store, const char *kind, const char *name, qd_error *err) {
    return strcmp(kind, "job") == 0 ? qd_jobs_find(store, name, 0, err)
                                    : qd_object_find(store, kind, name, err);
}

static json_t *read_file(void *store, const char *kind, const char *name, const char *path,
                         qd_error *err) {
    json_auto_t *record = find_record(store, kind, name, err);
    if (record && strcmp(kind, "job") == 0)
        return qd_jobs_read(store, name, path, err);
    const json_t *file = record ? qd_object_file(record, path, err) : NULL;
    return file ? qd_object_read_json(store, file, err) : NULL;
}

static bool check_urls(const qd_api_config *config, json_t *urls, qd_error *err) {
    const char *path;
    const json_t *entry;
    json_object_foreach (urls, path, entry)
        if (!config->check_url(config, entry, err))
            return qd_fail_within(err, "%s", path);
    return true;
}

static int64_t largest_memory(const json_t *devices) {
    int64_t most = 0;
    for (size_t i = 0; i < json_array_size(devices); i++) {
        int64_t bytes = qd_json_integer(json_array_get(devices, i), "memory_bytes");
        most = bytes > most ? bytes : most;
    }
    return most ? most : INT64_MAX; /* a cluster's is not known */
}

/* The worker repeats them, and each is shown once. */
static void add_warnings(json_t *warnings, const json_t *more) {
    json_auto_t *seen = json_object();
    size_t i;
    json_t *warning;
    json_array_foreach (more, i, warning)
        if (!json_object_get(seen, json_string_value(warning))) {
            json_object_set(seen, json_string_value(warning), warning);
            json_array_append(warnings, warning);
        }
}

json_t *qd_plan_request(const qd_api_config *config, const json_t *request, qd_error *err) {
    qd_catalog catalog = {.find = find_record, .read = read_file, .context = config->store};
    json_auto_t *plan = qd_job_plan(request, &catalog, err);
    if (!plan || !check_urls(config, json_object_get(plan, "urls"), err))
        return NULL;
    json_object_set_new(plan, "estimate", json_null());
    if (!qd_json_is(plan, "lane", "device"))
        return json_incref(plan);
    json_auto_t *public_plan = json_copy(plan);
    json_object_del(public_plan, "urls");
    json_auto_t *estimate = config->estimate_job(config, public_plan, err);
    /* Those would blame the request's URL or its size, where its inputs do not go together. */
    if (!estimate && (err->code == QD_NOT_FOUND || err->code == QD_TOO_LARGE))
        err->code = QD_INVALID;
    if (!estimate)
        return NULL;
    add_warnings(json_object_get(plan, "warnings"), json_object_get(estimate, "warnings"));
    json_object_del(estimate, "warnings");
    json_object_update(plan, estimate);
    qd_warn_of_long_job(plan, request, &catalog);
    return qd_job_fits(plan, largest_memory(config->devices), err) ? json_incref(plan) : NULL;
}
