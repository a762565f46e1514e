/* What a handler is given, and how it answers. */
#pragma once

#include <microhttpd.h>

#include "api/api.h"
#include "api/checksum.h"

enum {
    QD_MAX_CONNECTIONS = 512,
    QD_IDLE_SECONDS = 120,
    QD_MAX_JSON_BYTES = 1 << 20,
    QD_MAX_JSON_DEPTH = 128,
    QD_MAX_PAGE = 1000,
    QD_MAX_WAIT_SECONDS = 3600,
};
#define QD_MAX_UPLOAD_BYTES ((int64_t)4 << 40)

typedef struct qd_api_route qd_api_route;

/* Where a large body goes as it arrives. */
typedef struct qd_body {
    bool (*add)(struct qd_body *self, const void *bytes, size_t size, qd_error *err);
    void (*release)(struct qd_body *self); /* however the request ends */
} qd_body;

typedef struct {
    const qd_api_config *config;
    qd_store *store;
    struct MHD_Connection *connection;
    const qd_api_route *route;
    const char *kind; /* of what the route is about */
    char *name;       /* the route's first parameter, decoded */
    char *path;       /* its last, if it has another */
    char *revision;   /* its {revision} */
    json_t *query;    /* decoded strings, by name */
    json_t *body;     /* an object, for a route that takes no upload */
    char *form;       /* a Hub route's body, still encoded */
    qd_body *upload;
    qd_checksum *checksum; /* from Content-Digest */
    bool reads_only;       /* its token */

    unsigned status;
    struct MHD_Response *response;
} qd_request;

const char *qd_request_header(const qd_request *request, const char *name);
int qd_request_socket(const qd_request *request);
/* Whether the client has closed its end of the connection. */
bool qd_request_abandoned(const qd_request *request);
/* Refuses an upload of so many bytes, if it is over the limit or would not fit on the disk. */
bool qd_request_check_room(const qd_request *request, int64_t bytes, qd_error *err);
/* The filter in `labels`. Leaves *labels alone if there is none. */
bool qd_request_labels(const qd_request *request, json_t **labels, qd_error *err);
/* A number in the query, from `least` to `most`. Leaves *value alone if there is none. */
bool qd_request_number(const qd_request *request, const char *name, double least, double most,
                       double *value, qd_error *err);
/* true or false in the query, in any case; false if it is absent. */
bool qd_request_flag(const qd_request *request, const char *name, bool *value, qd_error *err);
/* Reads `limit`, and sets *fetch to one more: the items that qd_reply_page needs. */
bool qd_request_page_size(const qd_request *request, int *fetch, qd_error *err);

/* Each takes over its last argument, and returns false if that is NULL. So a handler can end with
 * `return qd_reply_json(request, status, something_fallible(..., err))`. */
bool qd_reply(qd_request *request, unsigned status, const char *type,
              struct MHD_Response *response);
bool qd_reply_json(qd_request *request, unsigned status, json_t *value);
bool qd_reply_page(qd_request *request, int fetch, json_t *items);

bool qd_reply_empty(qd_request *request);
/* Adds a header to the reply already made. */
void qd_reply_header(qd_request *request, const char *name, const char *format, ...)
    QD_PRINTF(3, 4);

/* An RFC 9457 problem. qd_problem_of is the one place where error codes become statuses. */
json_t *qd_problem_new(unsigned status, const char *code, const char *detail);
json_t *qd_problem_of(const qd_error *err);
bool qd_reply_problem(qd_request *request, json_t *problem);
