#include "api/request.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/base/json.h"
#include "core/base/labels.h"
#include "core/base/memory.h"

enum { DEFAULT_PAGE = 100 };

const char *qd_request_header(const qd_request *request, const char *name) {
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

int qd_request_socket(const qd_request *request) {
    return MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

bool qd_request_abandoned(const qd_request *request) {
    return poll(&(struct pollfd){qd_request_socket(request), POLLRDHUP}, 1, 0) > 0;
}

bool qd_request_check_room(const qd_request *request, int64_t bytes, qd_error *err) {
    if (bytes > QD_MAX_UPLOAD_BYTES)
        return qd_fail(err, QD_TOO_LARGE,
                       "The upload is over the limit of %lld MiB. Send less at a time.",
                       (long long)(QD_MAX_UPLOAD_BYTES >> 20));
    int64_t room = qd_store_free_bytes(request->store);
    return bytes <= room ||
           qd_fail(err, QD_NO_SPACE,
                   "The upload is %lld MiB and the server's disk has %lld MiB free. Free some "
                   "space and try again.",
                   (long long)(bytes >> 20), (long long)(room >> 20));
}

bool qd_request_labels(const qd_request *request, json_t **labels, qd_error *err) {
    const char *text = qd_json_string(request->query, "labels");
    return !text || (*labels = qd_labels_parse(text, true, err));
}

bool qd_request_number(const qd_request *request, const char *name, double least, double most,
                       double *value, qd_error *err) {
    const char *text = qd_json_string(request->query, name);
    if (!text)
        return true;
    json_auto_t *number = json_loads(text, JSON_DECODE_ANY, NULL);
    *value = json_number_value(number);
    return (json_is_number(number) && *value >= least && *value <= most) ||
           qd_fail(err, QD_INVALID, "'%s' must be a number from %g to %g, not '%.100s'.", name,
                   least, most, text);
}

bool qd_request_flag(const qd_request *request, const char *name, bool *value, qd_error *err) {
    const char *text = qd_json_string(request->query, name);
    *value = text && strcasecmp(text, "true") == 0;
    return !text || *value || strcasecmp(text, "false") == 0 ||
           qd_fail(err, QD_INVALID, "'%s' must be true or false, not '%.100s'.", name, text);
}

bool qd_request_page_size(const qd_request *request, int *fetch, qd_error *err) {
    double limit = DEFAULT_PAGE;
    if (!qd_request_number(request, "limit", 1, QD_MAX_PAGE, &limit, err))
        return false;
    *fetch = (int)limit + 1;
    return *fetch == limit + 1 || qd_fail(err, QD_INVALID, "'limit' must be a whole number.");
}

bool qd_reply(qd_request *request, unsigned status, const char *type,
              struct MHD_Response *response) {
    request->status = status;
    request->response = response;
    if (type)
        qd_reply_header(request, "Content-Type", "%s", type);
    qd_reply_header(request, "X-Content-Type-Options", "nosniff");
    return response != NULL;
}

static bool reply_as(qd_request *request, unsigned status, const char *type, json_t *value) {
    if (!value)
        return false;
    char *text = qd_json_text(value);
    json_decref(value);
    return qd_reply(request, status, type,
                    MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE));
}

bool qd_reply_json(qd_request *request, unsigned status, json_t *value) {
    return reply_as(request, status, "application/json", value);
}

bool qd_reply_page(qd_request *request, int fetch, json_t *items) {
    bool has_more = json_array_remove(items, (size_t)fetch - 1) == 0;
    return qd_reply_json(request, MHD_HTTP_OK,
                         json_pack("{so sb}", "data", items, "has_more", has_more));
}

bool qd_reply_empty(qd_request *request) {
    return qd_reply(request, MHD_HTTP_NO_CONTENT, NULL,
                    MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT));
}

void qd_reply_header(qd_request *request, const char *name, const char *format, ...) {
    char value[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    if (request->response)
        MHD_add_response_header(request->response, name, value);
}

json_t *qd_problem_new(unsigned status, const char *code, const char *detail) {
    return json_pack("{ss ss si ss ss}", "type", "about:blank", "title",
                     status == 460 ? "Checksum Mismatch" : MHD_get_reason_phrase_for(status),
                     "status", (int)status, "code", code, "detail", detail);
}

json_t *qd_problem_of(const qd_error *err) {
    static const unsigned statuses[] = {
        [QD_OK] = 500,        [QD_MALFORMED] = 400,   [QD_UNAUTHORIZED] = 401, [QD_NOT_FOUND] = 404,
        [QD_CONFLICT] = 409,  [QD_TOO_LARGE] = 413,   [QD_INVALID] = 422,      [QD_NO_SPACE] = 507,
        [QD_NO_MEMORY] = 503, [QD_DEVICE] = 503,      [QD_INTERNAL] = 500,     [QD_FORBIDDEN] = 403,
        [QD_REMOTE] = 502,    [QD_GATE_MISSED] = 422, [QD_DAMAGED] = 409,
    };
    return qd_problem_new(statuses[err->code], qd_code_name(err->code), err->message);
}

bool qd_reply_problem(qd_request *request, json_t *problem) {
    unsigned status = (unsigned)qd_json_integer(problem, "status");
    /* Hub clients show this header, and an answer to HEAD has no other place for the detail. */
    QD_AUTOFREE char *message = qd_format("%s", qd_json_string(problem, "detail"));
    for (unsigned char *at = (unsigned char *)message; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    bool ok = reply_as(request, status, "application/problem+json", problem);
    qd_reply_header(request, "X-Error-Message", "%.255s", message);
    if (status == MHD_HTTP_UNAUTHORIZED)
        qd_reply_header(request, "WWW-Authenticate", "Bearer");
    return ok;
}
