/* Requests to one server. Every URL is that server's plus a path made here, and no redirect is
 * followed, so the token cannot go anywhere else. */
#pragma once

#include <jansson.h>

#include "server/client/screen.h"

typedef struct qd_connection qd_connection;

/* `own` is for the client's own server, which needs no proxy and is not waited for if it dies. */
qd_connection *qd_connection_new(const char *url, const char *token, bool own, qd_error *err);
void qd_connection_free(qd_connection *connection);
const char *qd_connection_url(const qd_connection *connection);

typedef struct {
    const char *method, *path;
    const char *headers[4];
    const void *body;
    size_t size;
    FILE *sink; /* takes a good answer's body, from the byte `from` to at most the byte `to` */
    int64_t from, to;
    qd_meter *meter;
    bool parting; /* sent even after an interruption, but once only and briefly */
    /* What came of it. */
    long status;
    bool passing; /* the failure may be over soon */
} qd_exchange;

/* One attempt. Returns the answer's JSON, which is {} if it has none. Only 2xx is a success. */
json_t *qd_connection_try(qd_connection *connection, qd_exchange *exchange, qd_error *err);
/* After a failed attempt: pauses and returns true, if another is worth making. */
bool qd_connection_pause(qd_connection *connection, const qd_exchange *exchange, qd_error *err);
/* Both in a loop, for a request that is safe to repeat. */
json_t *qd_connection_ask(qd_connection *connection, qd_exchange *exchange, qd_error *err);
/* The same, where the answer's body does not matter. */
bool qd_connection_tell(qd_connection *connection, qd_exchange *exchange, qd_error *err);
/* The record of a "checkpoint", "corpus", "artifact" or "job", or what `rest` adds to its path.
 * A 404 is QD_NOT_FOUND. */
json_t *qd_connection_get(qd_connection *connection, const char *kind, const char *name,
                          const char *rest, qd_error *err);
/* A header of the last answer, or "". Borrowed until the next call. */
const char *qd_connection_header(qd_connection *connection, const char *name);

/* For a refusal or a job's error: QD_DAMAGED, which the client can mend, or else QD_REMOTE. */
qd_code qd_problem_code(const json_t *problem);

/* For a URL's path or query. Slashes stay. NULL counts as "". The caller frees it. */
char *qd_url_escape(const char *text);
