#include "api/access.h"

#include <openssl/crypto.h>
#include <stdio.h>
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

/* Browsers send a cookie to every port of a host. So it is not the token, nor the way to it, and it
 * is named for the token, lest two servers on one host overwrite each other's. */
typedef struct {
    char name[24];
    qd_digest value;
} cookie;

static cookie cookie_for(const char *token) {
    QD_AUTOFREE char *text = qd_format("session %s", token);
    cookie made = {.value = qd_hash(text, strlen(text))};
    snprintf(made.name, sizeof made.name, "quantd-%.8s",
             qd_hash(&made.value, sizeof made.value).hex);
    return made;
}

static bool set_cookie(qd_request *request, bool kept) {
    cookie own =
        cookie_for(request->reads_only ? request->config->read_token : request->config->token);
    qd_reply_empty(request);
    qd_reply_header(request, "Set-Cookie", "%s=%s; Path=/v1; HttpOnly; SameSite=Strict%s%s",
                    own.name, kept ? own.value.hex : "", kept ? "" : "; Max-Age=0",
                    request->config->certificate ? "; Secure" : "");
    return true;
}

bool qd_open_session(qd_request *request, qd_error *err) {
    (void)err;
    return set_cookie(request, true);
}

bool qd_close_session(qd_request *request, qd_error *err) {
    (void)err;
    return set_cookie(request, false);
}

static bool has_cookie(const qd_request *request, const char *token) {
    if (!token)
        return false;
    cookie wanted = cookie_for(token);
    const char *given =
        MHD_lookup_connection_value(request->connection, MHD_COOKIE_KIND, wanted.name);
    return given && is_token(given, wanted.value.hex);
}

/* SameSite lets other ports and subdomains through. A browser that knows the request to be from our
 * own page says so; an older one at least gives the origin of a script's request. */
static bool is_from_own_page(const qd_request *request) {
    const char *site = qd_request_header(request, "Sec-Fetch-Site");
    if (site)
        return strcmp(site, "same-origin") == 0 || strcmp(site, "none") == 0;
    const char *origin = qd_request_header(request, "Origin"),
               *host = qd_request_header(request, "Host");
    return !origin ||
           (host && strstr(origin, "://") && strcasecmp(strstr(origin, "://") + 3, host) == 0);
}

bool qd_has_session(const qd_request *request) {
    return is_from_own_page(request) && (has_cookie(request, request->config->token) ||
                                         has_cookie(request, request->config->read_token));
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
