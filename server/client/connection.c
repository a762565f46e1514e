#include "server/client/connection.h"

#include <ctype.h>
#include <curl/curl.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "core/base/clock.h"
#include "core/base/json.h"
#include "core/base/memory.h"
#include "server/client/interrupt.h"

enum { PATIENCE_SECONDS = 600, MOST_ANSWER_BYTES = 256 << 20 };

struct qd_connection {
    CURL *curl;
    char *url, *authorization;
    bool own;
    bool reached;      /* until then, a failure is more likely a mistake than a restart */
    double lost_since; /* 0 while all is well */
};

typedef struct {
    CURL *curl;
    qd_exchange *exchange;
    char *text;
    size_t size, capacity;
    int64_t sunk;
} attempt;

static bool check_url(const char *url, qd_error *err) {
    return ((strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0) &&
            !strpbrk(url, "@?# ")) ||
           qd_fail(
               err, QD_MALFORMED,
               "--server must be like http://HOST:PORT or https://HOST, with no user or query.");
}

qd_connection *qd_connection_new(const char *url, const char *token, bool own, qd_error *err) {
    if (!check_url(url, err))
        return NULL;
    int length = (int)strlen(url);
    while (url[length - 1] == '/')
        length--;
    qd_connection *connection = QD_NEW(qd_connection, 1);
    *connection = (qd_connection){
        curl_easy_init(), qd_format("%.*s", length, url),
        qd_format("Authorization: Bearer %.*s", (int)strcspn(token, "\r\n"), token), own};
    return connection;
}

void qd_connection_free(qd_connection *connection) {
    if (!connection)
        return;
    curl_easy_cleanup(connection->curl);
    free(connection->url);
    free(connection->authorization);
    free(connection);
}

const char *qd_connection_url(const qd_connection *connection) {
    return connection->url;
}

static size_t receive(char *bytes, size_t one, size_t size, void *context) {
    (void)one;
    attempt *self = context;
    qd_exchange *exchange = self->exchange;
    curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    if (exchange->sink && exchange->status / 100 == 2) {
        self->sunk += (int64_t)size;
        return self->sunk > exchange->to - exchange->from ? 0
                                                          : fwrite(bytes, 1, size, exchange->sink);
    }
    if (self->size + size > MOST_ANSWER_BYTES)
        return 0;
    self->text = qd_grow(self->text, &self->capacity, self->size + size + 1, 1);
    memcpy(self->text + self->size, bytes, size);
    self->size += size;
    return size;
}

static int watch(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                 curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send;
    const attempt *self = context;
    if (self->exchange->meter)
        qd_meter_show(self->exchange->meter, self->exchange->from + self->sunk + sent);
    return qd_interrupted() && !self->exchange->parting;
}

static CURLcode perform(const qd_connection *connection, attempt *self) {
    const qd_exchange *exchange = self->exchange;
    CURL *curl = connection->curl;
    QD_AUTOFREE char *url = qd_format("%s%s", connection->url, exchange->path);
    struct curl_slist *headers = curl_slist_append(NULL, connection->authorization);
    for (size_t i = 0; i < QD_COUNT(exchange->headers) && exchange->headers[i]; i++)
        headers = curl_slist_append(headers, exchange->headers[i]);
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "quantd/" QD_VERSION);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, exchange->method);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)(strcmp(exchange->method, "HEAD") == 0));
    if (exchange->method[0] == 'P') {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, exchange->body ? exchange->body : "");
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)exchange->size);
    }
    if (exchange->sink)
        curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)exchange->from);
    if (connection->own)
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (getenv("CURL_CA_BUNDLE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, getenv("CURL_CA_BUNDLE"));
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 20L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, exchange->parting ? 5L : 0L);
    /* Sealing a big checkpoint takes minutes of silence, so there only keep-alive finds a dead
     * link. */
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)(strcmp(exchange->method, "POST") != 0));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 120L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, 15L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, 5L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, self);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    CURLcode code = curl_easy_perform(curl);
    curl_slist_free_all(headers);
    return code;
}

static bool is_link_fault(CURLcode code) {
    static const CURLcode faults[] = {
        CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT, CURLE_OPERATION_TIMEDOUT,
        CURLE_SSL_CONNECT_ERROR,    CURLE_SEND_ERROR,      CURLE_RECV_ERROR,
        CURLE_GOT_NOTHING,          CURLE_PARTIAL_FILE,    CURLE_HTTP2,
        CURLE_HTTP2_STREAM};
    for (size_t i = 0; i < QD_COUNT(faults); i++)
        if (code == faults[i])
            return true;
    return false;
}

qd_code qd_problem_code(const json_t *problem) {
    return qd_json_is(problem, "code", qd_code_name(QD_DAMAGED)) ? QD_DAMAGED : QD_REMOTE;
}

static void explain(const qd_connection *connection, CURLcode code, long status,
                    const json_t *problem, qd_error *err) {
    const char *detail = qd_json_string(problem, "detail");
    if (code != CURLE_OK)
        qd_error_set(err, QD_REMOTE, "The request to %s failed: %s. %s", connection->url,
                     curl_easy_strerror(code),
                     connection->own ? "See server.log in the work folder."
                                     : "Check --server, and that it is running.");
    else if (status == 401)
        qd_error_set(err, QD_UNAUTHORIZED,
                     "%s refuses the token. Give its own in QUANTD_TOKEN or --token.",
                     connection->url);
    else if (detail)
        qd_error_set(err, qd_problem_code(problem), "%s", detail);
    else
        qd_error_set(
            err, QD_REMOTE, "%s answered %ld%s. Check that --server is quantd's own address.",
            connection->url, status, status / 100 == 3 ? ", and redirects are not followed" : "");
}

json_t *qd_connection_try(qd_connection *connection, qd_exchange *exchange, qd_error *err) {
    exchange->status = 0;
    exchange->passing = false;
    if (!exchange->parting && !qd_interrupt_check(err))
        return NULL;
    attempt self = {connection->curl, exchange};
    CURLcode code = perform(connection, &self);
    curl_easy_getinfo(connection->curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    json_auto_t *answer =
        self.size ? json_loadb(self.text, self.size, JSON_ALLOW_NUL, NULL) : json_object();
    free(self.text);

    long status = exchange->status;
    const char *detail = qd_json_string(answer, "detail");
    /* A gateway's 5xx has no detail, and stands for a server that is away. */
    exchange->passing =
        !exchange->parting && (is_link_fault(code) || qd_json_is(answer, "code", "busy") ||
                               (!detail && (status == 429 || (status >= 502 && status <= 504))));
    if (!exchange->passing || self.sunk)
        connection->lost_since = 0;
    if (code == CURLE_OK && status / 100 == 2 && answer) {
        connection->reached = true;
        return json_incref(answer);
    }
    if (qd_interrupt_check(err))
        explain(connection, code, status, answer, err);
    return NULL;
}

bool qd_connection_pause(qd_connection *connection, const qd_exchange *exchange, qd_error *err) {
    if (!exchange->passing || !connection->reached || connection->own)
        return false;
    if (connection->lost_since == 0) {
        connection->lost_since = qd_seconds_now();
        qd_screen_line(stderr, "Lost %s. Trying again for up to %d minutes.", connection->url,
                       PATIENCE_SECONDS / 60);
    }
    double lost = qd_seconds_now() - connection->lost_since;
    if (lost > PATIENCE_SECONDS)
        return false;
    double seconds = fmin(0.2 + lost / 4, 10);
    nanosleep(&(struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)}, NULL);
    return qd_interrupt_check(err);
}

json_t *qd_connection_ask(qd_connection *connection, qd_exchange *exchange, qd_error *err) {
    json_t *answer;
    do
        answer = qd_connection_try(connection, exchange, err);
    while (!answer && qd_connection_pause(connection, exchange, err));
    return answer;
}

bool qd_connection_tell(qd_connection *connection, qd_exchange *exchange, qd_error *err) {
    json_auto_t *answer = qd_connection_ask(connection, exchange, err);
    return answer != NULL;
}

json_t *qd_connection_get(qd_connection *connection, const char *kind, const char *name,
                          const char *rest, qd_error *err) {
    QD_AUTOFREE char *escaped = qd_url_escape(name);
    QD_AUTOFREE char *path = strcmp(kind, "corpus") == 0
                                 ? qd_format("/v1/corpora/%s%s", escaped, rest)
                                 : qd_format("/v1/%ss/%s%s", kind, escaped, rest);
    qd_exchange get = {.method = "GET", .path = path};
    json_t *answer = qd_connection_ask(connection, &get, err);
    if (!answer && get.status == 404)
        err->code = QD_NOT_FOUND;
    return answer;
}

const char *qd_connection_header(qd_connection *connection, const char *name) {
    struct curl_header *header;
    return curl_easy_header(connection->curl, name, 0, CURLH_HEADER, -1, &header) ? ""
                                                                                  : header->value;
}

char *qd_url_escape(const char *text) {
    text = text ? text : "";
    char *escaped = QD_NEW(char, 3 * strlen(text) + 1), *end = escaped;
    for (; *text; text++)
        if (isalnum((unsigned char)*text) || strchr("/._-", *text))
            *end++ = *text;
        else
            end += snprintf(end, 4, "%%%02X", (unsigned char)*text);
    return escaped;
}
