#include "api/access.h"

#include <openssl/crypto.h>
#include <string.h>

#include "core/base/hash.h"
#include "core/base/memory.h"

/* Compares hashes, so that the time taken tells nothing of the token, not even its length. */
static bool is_token(const char *given, const char *token) {
    if (!token)
        return false;
    qd_digest first = qd_hash(given, strlen(given)), second = qd_hash(token, strlen(token));
    return CRYPTO_memcmp(&first, &second, sizeof first) == 0;
}

bool qd_authenticate(qd_request *request, qd_error *err) {
    static const char scheme[] = "Bearer ";
    const char *header = qd_request_header(request, "Authorization");
    if (!header || strncasecmp(header, scheme, sizeof scheme - 1) != 0)
        return qd_fail(err, QD_UNAUTHORIZED,
                       "This request needs a token. Send the header 'Authorization: Bearer TOKEN', "
                       "or for Hugging Face's tools set HF_TOKEN.");
    const char *token = header + sizeof scheme - 1;
    token += strspn(token, " ");
    request->reads_only = is_token(token, request->config->read_token);
    return is_token(token, request->config->token) || request->reads_only ||
           qd_fail(err, QD_UNAUTHORIZED,
                   "The token is wrong. Use the one that the server was started with, or else the "
                   "one in the file 'token' in its data folder.");
}

/* The request's origin, if the operator has named it. */
static const char *allowed_origin(const qd_request *request) {
    const char *origin = qd_request_header(request, "Origin");
    if (!origin || !request->config->cors_origins)
        return NULL;
    QD_AUTOFREE char *list = qd_format("%s", request->config->cors_origins);
    char *rest;
    for (char *item = strtok_r(list, ", ", &rest); item; item = strtok_r(NULL, ", ", &rest)) {
        size_t length = strlen(item); /* an address bar gives an origin with a slash after it */
        item[length - (item[length - 1] == '/')] = '\0';
        if (strcasecmp(item, origin) == 0)
            return origin;
    }
    return NULL;
}

bool qd_is_preflight(const qd_request *request, const char *method) {
    return strcmp(method, "OPTIONS") == 0 &&
           qd_request_header(request, "Access-Control-Request-Method");
}

bool qd_answer_preflight(qd_request *request, qd_error *err) {
    if (!allowed_origin(request))
        return qd_fail(err, QD_FORBIDDEN,
                       "Pages of this origin may not call the server. Name it in --cors-origin.");
    const char *headers = qd_request_header(request, "Access-Control-Request-Headers");
    qd_reply_empty(request);
    qd_reply_header(request, "Access-Control-Allow-Methods",
                    "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS");
    if (headers)
        qd_reply_header(request, "Access-Control-Allow-Headers", "%s", headers);
    qd_reply_header(request, "Access-Control-Max-Age", "600");
    return true;
}

void qd_add_cors_headers(qd_request *request) {
    if (request->config->cors_origins)
        qd_reply_header(request, "Vary", "Origin");
    if (!allowed_origin(request))
        return;
    qd_reply_header(request, "Access-Control-Allow-Origin", "%s", allowed_origin(request));
    qd_reply_header(request, "Access-Control-Expose-Headers", "*");
}
