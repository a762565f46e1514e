/* One HTTP request, with its redirects and retries, under the address rule. */
#pragma once

#include <curl/curl.h>

#include "server/remote/remote.h"
#include "server/remote/url.h"

/* What the requests of one transfer share. For one thread. */
typedef struct {
    const qd_remote *remote;
    qd_transfer_watcher watcher;
    int64_t done, total;
    long once_within; /* if set: a request has one attempt, of at most these seconds */
    bool stopped;
    bool may_pass; /* the last request failed in a way that is worth another try */
    CURL *curl;    /* keeps connections open */
} qd_session;

void qd_session_close(qd_session *session);
#define QD_SESSION __attribute__((cleanup(qd_session_close))) qd_session

/* Reports progress. Fails from the time that the watcher says to stop. */
bool qd_session_tick(qd_session *session, qd_error *err);

typedef struct {
    long status;     /* 0 if there was no answer */
    json_t *headers; /* by lower-case name */
    char *body;      /* ends in a NUL; empty if a sink took it */
    size_t size, capacity;
} qd_response;

void qd_response_clear(qd_response *response);
#define QD_RESPONSE __attribute__((cleanup(qd_response_clear))) qd_response

/* "" if it is absent. */
const char *qd_response_header(const qd_response *response, const char *name);

typedef struct qd_http_request qd_http_request;

/* The Hub, S3 or Kubernetes. Its endpoint's origin may be private, and no other origin sees
 * credentials. */
typedef struct {
    const char *endpoint;
    void (*authorize)(const qd_remote *remote, const qd_http_request *request, const char *url,
                      struct curl_slist **headers);
    /* May replace the plain message for a refusal. */
    void (*explain)(const qd_remote *remote, const qd_response *response, qd_error *err);
    const char *authorities; /* a file of the certificates to trust there, or NULL */
} qd_service;

typedef enum { QD_ATTEMPT_OK, QD_ATTEMPT_AGAIN, QD_ATTEMPT_FAILED } qd_attempt_result;

/* Takes the body of a 2xx answer. Each attempt calls `prepare`, if there is one, then `begin` and
 * `write`. */
typedef struct {
    void (*prepare)(void *context, struct curl_slist **headers);
    qd_attempt_result (*begin)(void *context, const qd_response *response, qd_error *err);
    bool (*write)(void *context, const void *bytes, size_t size, qd_error *err);
    void *context;
} qd_sink;

struct qd_http_request {
    const char *method, *url;
    const qd_service *service;  /* may be NULL */
    const char *const *headers; /* ends in NULL, or is NULL */
    const void *body;           /* counts as progress while it is sent */
    size_t size;
    const qd_sink *sink;
};

void qd_headers_add(struct curl_slist **headers, const char *name, const char *value);

/* Refuses a URL that the address rule is sure to refuse. */
bool qd_http_check(const qd_remote *remote, const char *url, qd_error *err);

/* Succeeds on 2xx. Only GET and HEAD follow redirects. `response` starts zeroed, and holds the last
 * answer either way. */
bool qd_http_send(qd_session *session, const qd_http_request *request, qd_response *response,
                  qd_error *err);
