/* Redirects are followed here and not by libcurl, so that each hop is judged afresh: its scheme,
 * its address, whether it may use a proxy and whether it gets credentials. */
#include "server/remote/http.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "server/remote/address.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_FAILURES = 7, /* in a row, without getting further */
    MAX_WAIT_SECONDS = 600,
    CONNECT_SECONDS = 30,
    STALL_SECONDS = 120,
    MAX_BODY_BYTES = 32 << 20,
    MAX_HEADERS = 200,
};
#define FIRST_WAIT_SECONDS 0.25

typedef struct {
    qd_session *session;
    const qd_http_request *request;
    qd_response *response;
    qd_error *err;
    qd_url_origin origin;
    bool own;          /* the origin is the service's */
    bool trusted;      /* the operator named it */
    const char *proxy; /* for an origin that is not trusted; NULL to connect to it directly */
    bool refused, connected, begun;
    qd_attempt_result verdict; /* of a callback, which has filled `err` */
} hop;

void qd_session_close(qd_session *session) {
    curl_easy_cleanup(session->curl);
}

bool qd_session_tick(qd_session *session, qd_error *err) {
    session->stopped =
        session->stopped ||
        (session->watcher.report &&
         !session->watcher.report(session->watcher.context, session->done, session->total));
    return !session->stopped || qd_fail(err, QD_CONFLICT, "The transfer was stopped.");
}

void qd_response_clear(qd_response *response) {
    json_decref(response->headers);
    free(response->body);
    *response = (qd_response){0};
}

const char *qd_response_header(const qd_response *response, const char *name) {
    const char *value = qd_json_string(response->headers, name);
    return value ? value : "";
}

void qd_headers_add(struct curl_slist **headers, const char *name, const char *value) {
    QD_AUTOFREE char *line = qd_format("%s: %s", name, value);
    *headers = curl_slist_append(*headers, line);
}

static bool refuse(const qd_url_origin *origin, qd_error *err) {
    return qd_fail(
        err, QD_INVALID,
        "%s is at a private address, which jobs may not reach. If it is meant, start the "
        "server with --allow-host %s.",
        origin->host, origin->host);
}

bool qd_http_check(const qd_remote *remote, const char *url, qd_error *err) {
    qd_url_origin origin;
    return qd_url_origin_parse(&origin, url, err) &&
           (qd_host_is_listed(remote->allowed_hosts, origin.host, origin.port) ||
            !qd_host_is_plainly_private(origin.host) || refuse(&origin, err));
}

/* Judges the very address that is connected to, so a name that changes its answer gains nothing. */
static curl_socket_t on_socket(void *context, curlsocktype purpose, struct curl_sockaddr *to) {
    (void)purpose;
    hop *self = context;
    if (!self->trusted && !self->proxy && !qd_address_is_public(&to->addr)) {
        self->refused = true;
        return CURL_SOCKET_BAD;
    }
    self->connected = true;
    return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context) {
    hop *self = context;
    json_t *headers = self->response->headers;
    QD_AUTOFREE char *line = qd_format("%.*s", (int)(size * count), bytes);
    line[strcspn(line, "\r\n")] = '\0';
    char *colon = strchr(line, ':');
    if (strncmp(line, "HTTP/", 5) == 0) {
        json_object_clear(headers); /* a proxy's, or an interim answer's */
    } else if (colon && json_object_size(headers) < MAX_HEADERS) {
        *colon = '\0';
        for (char *at = line; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        json_object_set_new(headers, line,
                            json_string_nocheck(colon + 1 + strspn(colon + 1, " \t")));
    }
    return size * count;
}

/* Whether the body is the sink's, which is then told once. */
static bool begin_body(hop *self) {
    const qd_sink *sink = self->request->sink;
    curl_easy_getinfo(self->session->curl, CURLINFO_RESPONSE_CODE, &self->response->status);
    if (!sink || self->response->status / 100 != 2)
        return false;
    if (!self->begun)
        self->verdict = sink->begin(sink->context, self->response, self->err);
    self->begun = true;
    return true;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context) {
    hop *self = context;
    qd_response *response = self->response;
    const qd_sink *sink = self->request->sink;
    size *= count;
    if (begin_body(self)) {
        if (self->verdict == QD_ATTEMPT_OK && !sink->write(sink->context, bytes, size, self->err))
            self->verdict = QD_ATTEMPT_FAILED;
    } else if (response->size + size > MAX_BODY_BYTES) {
        qd_error_set(self->err, QD_REMOTE, "%s sent an answer of over %d MiB.", self->origin.text,
                     MAX_BODY_BYTES >> 20);
        self->verdict = QD_ATTEMPT_FAILED;
    } else {
        response->body = qd_grow(response->body, &response->capacity, response->size + size + 1, 1);
        memcpy(response->body + response->size, bytes, size);
        response->size += size;
        response->body[response->size] = '\0';
    }
    return self->verdict == QD_ATTEMPT_OK ? size : 0;
}

static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send;
    hop *self = context;
    self->session->done += sent;
    if (!qd_session_tick(self->session, self->err))
        self->verdict = QD_ATTEMPT_FAILED;
    self->session->done -= sent;
    return self->verdict != QD_ATTEMPT_OK;
}

static void configure(CURL *curl, hop *self, const char *url, struct curl_slist *headers) {
    const qd_http_request *request = self->request;
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
    if (request->body) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->size);
    }
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "quantd/" QD_VERSION);
    if (!self->trusted) {
        curl_easy_setopt(curl, CURLOPT_PROXY, self->proxy ? self->proxy : "");
        curl_easy_setopt(curl, CURLOPT_NOPROXY, "");
    }
    const char *authorities = self->own && request->service->authorities
                                  ? request->service->authorities
                                  : getenv("SSL_CERT_FILE");
    if (authorities && *authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, self->session->once_within);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, self);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, self);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, self);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
}

/* libcurl's fuller messages may quote the URL, so only the fixed ones are passed on. */
static qd_attempt_result judge_failure(const hop *self, CURLcode code) {
    if (self->refused && !self->connected) {
        refuse(&self->origin, self->err);
        return QD_ATTEMPT_FAILED;
    }
    bool distrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    bool bypassed =
        !self->trusted && !self->proxy && qd_proxy_for(self->origin.host, self->origin.secure);
    QD_AUTOFREE char *to_allow = qd_format(
        "It did not go through the proxy. If it should, start the server with --allow-host %s.",
        self->origin.host);
    qd_error_set(self->err, QD_REMOTE, "The request to %s failed: %s. %s", self->origin.text,
                 curl_easy_strerror(code),
                 distrusted ? "For a private authority, start the server with SSL_CERT_FILE."
                 : bypassed ? to_allow
                            : "Check the address, and that this server can reach it.");
    return distrusted ? QD_ATTEMPT_FAILED : QD_ATTEMPT_AGAIN;
}

/* A proxy resolves names out of the rule's sight, so it is not for a host that a job names. It is
 * for one that the operator's own service redirects to, unless that is known to be private. */
static const char *proxy_after_redirect(const hop *self) {
    const char *proxy = qd_proxy_for(self->origin.host, self->origin.secure);
    return proxy && self->request->service && !qd_host_resolves_privately(self->origin.host) ? proxy
                                                                                             : NULL;
}

/* OK means that a whole answer came, of any status. */
static qd_attempt_result exchange(hop *self, const char *url) {
    qd_session *session = self->session;
    const qd_http_request *request = self->request;
    qd_url_origin home;
    self->own = request->service &&
                qd_url_origin_parse(&home, request->service->endpoint, self->err) &&
                strcmp(home.text, self->origin.text) == 0;
    self->trusted = self->own || qd_host_is_listed(session->remote->allowed_hosts,
                                                   self->origin.host, self->origin.port);
    self->proxy = self->trusted ? NULL : proxy_after_redirect(self);
    struct curl_slist *headers = NULL;
    for (const char *const *line = request->headers; line && *line; line++)
        headers = curl_slist_append(headers, *line);
    if (request->sink && request->sink->prepare)
        request->sink->prepare(request->sink->context, &headers);
    if (self->own)
        request->service->authorize(session->remote, request, url, &headers);

    qd_response_clear(self->response);
    *self->response =
        (qd_response){.headers = json_object(), .body = QD_NEW(char, 1), .capacity = 1};
    if (!session->curl)
        session->curl = curl_easy_init();
    configure(session->curl, self, url, headers);
    CURLcode code = curl_easy_perform(session->curl);
    if (code == CURLE_OK)
        begin_body(self); /* an empty body has not begun yet */
    else
        self->response->status = 0;
    curl_easy_reset(session->curl); /* it points at this hop */
    curl_slist_free_all(headers);
    return self->verdict != QD_ATTEMPT_OK || code == CURLE_OK ? self->verdict
                                                              : judge_failure(self, code);
}

static qd_attempt_result judge_status(const hop *self) {
    long status = self->response->status;
    if (status / 100 == 2)
        return QD_ATTEMPT_OK;
    bool passing = status == 408 || status == 429 || (status >= 500 && status != 501);
    qd_error_set(self->err, QD_REMOTE, "%s answered %ld. %s", self->origin.text, status,
                 passing                          ? "Try again later."
                 : status == 401 || status == 403 ? "Check the credentials, which may have expired."
                                                  : "Check the URL.");
    if (self->own)
        self->request->service->explain(self->session->remote, self->response, self->err);
    return passing ? QD_ATTEMPT_AGAIN : QD_ATTEMPT_FAILED;
}

/* Starts from the first URL each time, since a redirect's signed address expires. */
static qd_attempt_result attempt(qd_session *session, const qd_http_request *request,
                                 qd_response *response, qd_error *err) {
    QD_AUTOFREE char *url = qd_format("%s", request->url);
    qd_url_origin origin;
    if (!qd_url_origin_parse(&origin, url, err))
        return QD_ATTEMPT_FAILED;
    bool follows = strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0;
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        hop self = {session, request, response, err, origin};
        qd_attempt_result result = exchange(&self, url);
        if (result != QD_ATTEMPT_OK)
            return result;
        const char *location = qd_response_header(response, "location");
        if (!follows || response->status / 100 != 3 || !*location)
            return judge_status(&self);
        char *next = qd_url_resolve(url, location);
        free(url);
        url = next;
        if (!url || !qd_url_origin_parse(&origin, url, err) ||
            (self.origin.secure && !origin.secure)) {
            qd_error_set(err, QD_REMOTE, "%s redirects to something other than %s.",
                         self.origin.text, self.origin.secure ? "https" : "http or https");
            return QD_ATTEMPT_FAILED;
        }
    }
    qd_error_set(err, QD_REMOTE, "%s redirects more than %d times. Check the URL.", origin.text,
                 MAX_REDIRECTS);
    return QD_ATTEMPT_FAILED;
}

/* Retry-After is seconds or a date. The Hub's RateLimit reads "api";r=0;t=55. */
static double seconds_asked(const qd_response *response) {
    const char *after = qd_response_header(response, "retry-after");
    const char *reset = strstr(qd_response_header(response, "ratelimit"), ";t=");
    if (*after)
        return isdigit((unsigned char)*after) ? strtod(after, NULL)
                                              : difftime(curl_getdate(after, NULL), time(NULL));
    return reset && response->status == 429 ? strtod(reset + 3, NULL) : 0;
}

bool qd_http_send(qd_session *session, const qd_http_request *request, qd_response *response,
                  qd_error *err) {
    int64_t furthest = session->done;
    for (int failures = 1;; failures++) {
        qd_attempt_result result = attempt(session, request, response, err);
        session->may_pass = result == QD_ATTEMPT_AGAIN;
        if (!session->may_pass || session->once_within)
            return result == QD_ATTEMPT_OK;
        if (session->done > furthest) {
            furthest = session->done;
            failures = 1;
        }
        double wait = fmax(seconds_asked(response), ldexp(FIRST_WAIT_SECONDS, failures - 1));
        if (wait > MAX_WAIT_SECONDS)
            return qd_fail_within(err, "Asked to wait %.0f seconds", wait);
        if (failures == MAX_FAILURES)
            return qd_fail_within(err, "After %d attempts", failures);
        qd_log("Retrying in %.2f s: %s", wait, err->message);
        for (double end = qd_seconds_now() + wait; qd_seconds_now() < end; usleep(50000))
            if (!qd_session_tick(session, err))
                return false;
    }
}
