#include "api/routes.h"

#include <string.h>

#include "api/access.h"
#include "core/base/memory.h"
#include "core/store/names.h"

#define UPLOAD(kind) qd_finish_upload, kind, .upload = qd_open_upload
#define HUB "artifact", .is_hub = true

/* A test compares this with openapi.json. Every GET also answers HEAD. */
static const qd_api_route routes[] = {
    {"GET", "/", qd_get_page, .is_public = true},
    {"GET", "/web/{file}", qd_get_page, .is_public = true},
    {"GET", "/healthz", qd_get_health, .is_public = true},
    {"GET", "/openapi.json", qd_get_openapi},
    {"GET", "/metrics", qd_get_metrics},
    {"GET", "/v1/system", qd_get_system},
    {"POST", "/v1/session", qd_open_session},
    {"DELETE", "/v1/session", qd_close_session},

    {"GET", "/v1/checkpoints", qd_list_objects, "checkpoint", .query = "limit, after, labels"},
    {"PUT", "/v1/checkpoints/{name}", UPLOAD("checkpoint"), .query = "sha256, labels"},
    {"POST", "/v1/checkpoints/{name}", UPLOAD("checkpoint"), .query = "sha256, labels"},
    {"GET", "/v1/checkpoints/{name}", qd_get_object, "checkpoint"},
    {"DELETE", "/v1/checkpoints/{name}", qd_delete_object, "checkpoint"},
    {"GET", "/v1/checkpoints/{name}/files", qd_list_files, "checkpoint"},
    {"PUT", "/v1/checkpoints/{name}/files/{path}", UPLOAD("checkpoint"), .query = "sha256"},
    {"POST", "/v1/checkpoints/{name}/files/{path}", UPLOAD("checkpoint"), .query = "sha256"},
    {"GET", "/v1/checkpoints/{name}/files/{path}", qd_get_file, "checkpoint"},
    {"DELETE", "/v1/checkpoints/{name}/files/{path}", qd_delete_file, "checkpoint"},
    {"POST", "/v1/checkpoints/{name}/seal", qd_seal_checkpoint, "checkpoint",
     .query = "sha256, labels"},
    {"POST", "/v1/model-files", qd_choose_model_files, .upload = qd_open_model_files},

    {"GET", "/v1/corpora", qd_list_objects, "corpus", .query = "limit, after, labels"},
    {"PUT", "/v1/corpora/{name}", UPLOAD("corpus"), .query = "format, field, sha256, labels"},
    {"POST", "/v1/corpora/{name}", UPLOAD("corpus"), .query = "format, field, sha256, labels"},
    {"GET", "/v1/corpora/{name}", qd_get_object, "corpus"},
    {"DELETE", "/v1/corpora/{name}", qd_delete_object, "corpus"},

    {"OPTIONS", "/v1/uploads", qd_tus_options, .is_tus = true},
    {"POST", "/v1/uploads", qd_tus_create, .is_tus = true},
    {"GET", "/v1/uploads/{id}", qd_tus_show, .is_tus = true},
    {"PATCH", "/v1/uploads/{id}", qd_tus_finish_chunk, .upload = qd_tus_open_chunk, .is_tus = true},
    {"DELETE", "/v1/uploads/{id}", qd_tus_delete, .is_tus = true},

    {"GET", "/v1/jobs", qd_list_jobs, .query = "limit, after, labels, state, type"},
    {"POST", "/v1/jobs", qd_post_job, .query = "dry_run", .takes_json = true},
    {"GET", "/v1/jobs/{id}", qd_get_job, .query = "wait, follower"},
    {"DELETE", "/v1/jobs/{id}", qd_delete_job},
    {"POST", "/v1/jobs/{id}/cancel", qd_cancel_job, .query = "follower"},
    {"POST", "/v1/jobs/{id}/retry", qd_retry_job},
    {"GET", "/v1/jobs/{id}/events", qd_get_events, .by_cookie = true},
    {"GET", "/v1/jobs/{id}/log", qd_get_job_log},
    {"GET", "/v1/jobs/{id}/diagnostics", qd_get_diagnostics},
    {"GET", "/v1/jobs/{id}/diagnostics/{part}", qd_get_diagnostics},

    {"GET", "/v1/compare", qd_get_comparison, .query = "artifacts"},
    {"GET", "/v1/artifacts", qd_list_objects, "artifact", .query = "limit, after, labels"},
    {"GET", "/v1/artifacts/{name}", qd_get_object, "artifact"},
    {"DELETE", "/v1/artifacts/{name}", qd_delete_object, "artifact"},
    {"GET", "/v1/artifacts/{name}/files/{path}", qd_get_file, "artifact", .by_cookie = true},
    {"GET", "/v1/artifacts/{name}/archive", qd_get_archive, "artifact", .by_cookie = true},

    {"GET", "/api/models/quantd/{name}", qd_hub_get_model, HUB},
    {"GET", "/api/models/quantd/{name}/revision/{revision}", qd_hub_get_model, HUB},
    {"GET", "/api/models/quantd/{name}/tree/{revision}", qd_hub_list_tree, HUB,
     .query = "recursive"},
    {"GET", "/api/models/quantd/{name}/tree/{revision}/{path}", qd_hub_list_tree, HUB,
     .query = "recursive"},
    {"POST", "/api/models/quantd/{name}/paths-info/{revision}", qd_hub_describe_paths, HUB},
    {"GET", "/quantd/{name}/resolve/{revision}/{path}", qd_hub_get_file, HUB},
};

typedef struct {
    const char *start;
    size_t length;
} span;

typedef struct {
    span name, revision, path;
} parameters;

/* The URL is still encoded here, so that %2F cannot end a segment. */
static bool matches(const char *pattern, const char *url, parameters *found) {
    *found = (parameters){0};
    while (*pattern) {
        if (*pattern != '{') {
            if (*pattern++ != *url++)
                return false;
            continue;
        }
        span *parameter = !found->name.start                         ? &found->name
                          : strstr(pattern, "{revision}") == pattern ? &found->revision
                                                                     : &found->path;
        *parameter = (span){url, strcspn(url, strcmp(pattern, "{path}") == 0 ? "" : "/")};
        if (!parameter->length)
            return false;
        url += parameter->length;
        pattern = strchr(pattern, '}') + 1;
    }
    return !*url;
}

static bool decode(span encoded, char **text, qd_error *err) {
    if (!encoded.start)
        return true;
    *text = qd_format("%.*s", (int)encoded.length, encoded.start);
    size_t length = MHD_http_unescape(*text);
    return (length == strlen(*text) && qd_is_utf8(*text)) ||
           qd_fail(err, QD_MALFORMED, "The URL is not percent-encoded UTF-8 text.");
}

static bool lists(const char *list, const char *word) {
    QD_AUTOFREE char *haystack = qd_format(", %s,", list);
    QD_AUTOFREE char *needle = qd_format(", %s,", word);
    return !strchr(word, ',') && strstr(haystack, needle);
}

static bool add_parameter(qd_request *request, const char *key, const char *value, qd_error *err) {
    QD_AUTOFREE char *name = NULL;
    QD_AUTOFREE char *text = NULL;
    if (!decode((span){key, strlen(key)}, &name, err) ||
        !decode((span){value, strlen(value)}, &text, err))
        return false;
    const char *known = request->route->query;
    if (!known || !lists(known, name))
        return request->route->is_hub ||
               qd_fail(err, QD_INVALID, "Unknown query parameter '%.100s'. This request takes %s.",
                       name, known ? known : "none");
    if (json_object_get(request->query, name))
        return qd_fail(err, QD_INVALID, "The query gives '%s' twice. Give it once.", name);
    return json_object_set_new(request->query, name, json_string(text)) == 0;
}

typedef struct {
    qd_request *request;
    qd_error *err;
    bool ok;
} query_reader;

static enum MHD_Result read_parameter(void *context, enum MHD_ValueKind kind, const char *key,
                                      const char *value) {
    (void)kind;
    query_reader *reader = context;
    reader->ok = add_parameter(reader->request, key, value ? value : "", reader->err);
    return reader->ok ? MHD_YES : MHD_NO;
}

static bool refuse_unrouted(qd_request *request, const char *url, qd_error *err) {
    QD_AUTOFREE char *allowed = NULL;
    for (size_t i = 0; i < QD_COUNT(routes); i++)
        if (matches(routes[i].pattern, url, &(parameters){0}))
            qd_list_add(&allowed,
                        strcmp(routes[i].method, "GET") == 0 ? "GET, HEAD" : routes[i].method);
    if (!allowed) {
        qd_error_set(err, QD_NOT_FOUND, "There is nothing at %.300s. /openapi.json lists what is.",
                     url);
        qd_hub_refuse_foreign(request, url, err);
        return false;
    }
    qd_error_set(err, QD_MALFORMED, "%.300s takes only %s.", url, allowed);
    qd_reply_problem(
        request, qd_problem_new(MHD_HTTP_METHOD_NOT_ALLOWED, "method-not-allowed", err->message));
    qd_reply_header(request, "Allow", "%s", allowed);
    return false;
}

static const qd_api_route *find_route(const char *method, const char *url, parameters *found) {
    const char *wanted = strcmp(method, "HEAD") == 0 ? "GET" : method;
    for (size_t i = 0; i < QD_COUNT(routes); i++)
        if (strcmp(routes[i].method, wanted) == 0 && matches(routes[i].pattern, url, found))
            return &routes[i];
    return NULL;
}

static bool only_reads(const qd_api_route *route) {
    return strcmp(route->method, "GET") == 0 || strcmp(route->method, "OPTIONS") == 0 ||
           route->is_hub || strcmp(route->pattern, "/v1/session") == 0;
}

bool qd_route_request(qd_request *request, const char *method, const char *url, qd_error *err) {
    static const qd_api_route preflight = {"OPTIONS", "*", qd_answer_preflight, .is_public = true};
    if (qd_is_preflight(request, method)) {
        request->route = &preflight;
        return true;
    }
    /* tus lets a client that cannot send PATCH or DELETE name it in a header. */
    const char *override = qd_request_header(request, "X-HTTP-Method-Override");
    parameters found;
    const qd_api_route *route =
        override && strcmp(method, "POST") == 0 ? find_route(override, url, &found) : NULL;
    if (!route || !route->is_tus)
        route = find_route(method, url, &found);
    request->route = route;
    if (!(route && (route->is_public || (route->by_cookie && qd_has_session(request)))) &&
        !qd_authenticate(request, err))
        return false;
    if (!route)
        return refuse_unrouted(request, url, err);
    if (request->reads_only && !only_reads(route))
        return qd_fail(err, QD_FORBIDDEN, "This token can only read. Use the server's main token.");

    request->kind = route->kind;
    request->query = json_object();
    query_reader reader = {request, err, true};
    MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, read_parameter, &reader);
    return reader.ok && decode(found.name, &request->name, err) &&
           decode(found.revision, &request->revision, err) &&
           decode(found.path, &request->path, err);
}
