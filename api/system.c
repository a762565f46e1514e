/* What the daemon says of itself. */
#include "api/routes.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/plan/schema.h"
#include "core/store/jobs.h"
#include "core/store/partials.h"
#include "core/store/unpack.h"

static const unsigned char openapi[] = {
#include "openapi.json.inc"
};

bool qd_get_health(qd_request *request, qd_error *err) {
    (void)err;
    return qd_reply_json(request, MHD_HTTP_OK, json_pack("{ss}", "status", "ok"));
}

bool qd_get_openapi(qd_request *request, qd_error *err) {
    json_t *document = qd_json_parse(openapi, sizeof openapi, 0, "openapi.json", err);
    json_object_set_new(json_object_get(document, "info"), "version", json_string(QD_VERSION));
    json_object_set_new(json_object_get(json_object_get(document, "components"), "schemas"),
                        "JobRequest", qd_job_schema());
    return qd_reply_json(request, MHD_HTTP_OK, document);
}

static json_t *describe_limits(void) {
    const struct {
        const char *name;
        json_int_t value;
    } limits[] = {
        {"upload_bytes", QD_MAX_UPLOAD_BYTES},   {"json_bytes", QD_MAX_JSON_BYTES},
        {"checkpoint_files", QD_MAX_FILES},      {"expansion_ratio", QD_EXPANSION_RATIO},
        {"active_jobs", QD_MAX_ACTIVE_JOBS},     {"page_items", QD_MAX_PAGE},
        {"wait_seconds", QD_MAX_WAIT_SECONDS},   {"connections", QD_MAX_CONNECTIONS},
        {"idle_seconds", QD_IDLE_SECONDS},       {"json_depth", QD_MAX_JSON_DEPTH},
        {"unfinished_uploads", QD_MAX_PARTIALS},
    };
    json_t *described = json_object();
    for (size_t i = 0; i < QD_COUNT(limits); i++)
        json_object_set_new(described, limits[i].name, json_integer(limits[i].value));
    return described;
}

bool qd_get_system(qd_request *request, qd_error *err) {
    (void)err;
    json_t *system = json_pack("{ss so so ss so sI}", "version", QD_VERSION, "devices",
                               json_deep_copy(request->config->devices), "executors",
                               json_deep_copy(request->config->executors), "executor",
                               request->config->executor, "limits", describe_limits(), "free_bytes",
                               (json_int_t)qd_store_free_bytes(request->store));
    json_object_set_new(system, "unavailable_devices", request->config->unavailable_devices());
    json_object_update_new(system, qd_job_capabilities());
    return qd_reply_json(request, MHD_HTTP_OK, system);
}
