/* A request's life under libmicrohttpd, which calls on_request once with the headers, once for each
 * piece of the body, and once at its end. Each connection has a thread, so a handler may block. */
#include "api/api.h"

#include <gnutls/gnutls.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "api/access.h"
#include "api/connection_limit.h"
#include "api/routes.h"
#include "core/base/clock.h"
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"

enum { CONNECTION_BYTES = 128 << 10, STACK_BYTES = 1 << 20, LINGER_SECONDS = 5, LONGEST_ID = 64 };

typedef struct {
    qd_request request;
    char id[LONGEST_ID + 1];
    double started;
    qd_error error;
    bool failed;
    bool body_unread; /* the client may still be sending */
    int64_t received;
    char *text; /* the body, where it is not an upload */
    size_t capacity;
} exchange;

/* The client's own, where it is plain enough to put in a log and a header. */
static void choose_id(exchange *self) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    const char *given = qd_request_header(&self->request, "X-Request-Id");
    uint64_t random = 0;
    if (given && *given && strlen(given) <= LONGEST_ID && !given[strspn(given, plain)])
        snprintf(self->id, sizeof self->id, "%s", given);
    else if (getentropy(&random, sizeof random) == 0)
        snprintf(self->id, sizeof self->id, "%016llx", (unsigned long long)random);
    qd_log_context("request_id", self->id);
}

static int64_t announced_bytes(const qd_request *request) {
    const char *length = qd_request_header(request, "Content-Length");
    return length ? strtoll(length, NULL, 10) : 0;
}

static bool check_size(const qd_request *request, int64_t bytes, qd_error *err) {
    int64_t limit = request->route->upload ? QD_MAX_UPLOAD_BYTES : QD_MAX_JSON_BYTES;
    return bytes <= limit ||
           qd_fail(err, QD_TOO_LARGE,
                   "The body is over this request's limit of %lld MiB. Send less at a time.",
                   (long long)(limit >> 20));
}

/* RFC 9530's, which may list several. Others than SHA-256 are passed over, as it allows. */
static bool start_checksum(qd_request *request, qd_error *err) {
    static const char name[] = "sha-256=:";
    const char *header = qd_request_header(request, "Content-Digest");
    const char *digest = header ? strstr(header, name) : NULL;
    if (!digest)
        return true;
    digest += strlen(name);
    request->checksum = qd_checksum_new("sha256", digest, strcspn(digest, ":"));
    return request->checksum ||
           qd_fail(err, QD_MALFORMED, "Content-Digest must be sha-256=:BASE64:.");
}

static bool begin(qd_request *request, const char *method, const char *url, qd_error *err) {
    int64_t bytes = announced_bytes(request);
    if (!qd_route_request(request, method, url, err) ||
        (!request->route->is_public && !qd_connection_limit_admit(request, err)) ||
        !check_size(request, bytes, err) || !start_checksum(request, err))
        return false;
    return !request->route->upload ||
           (qd_request_check_room(request, bytes, err) && request->route->upload(request, err));
}

static bool take_piece(exchange *self, const char *bytes, size_t size) {
    size_t before = (size_t)self->received;
    self->received += (int64_t)size;
    if (!check_size(&self->request, self->received, &self->error))
        return false;
    qd_checksum_add(self->request.checksum, bytes, size);
    if (self->request.route->is_public) /* a stranger's body takes no memory */
        return true;
    if (self->request.upload)
        return self->request.upload->add(self->request.upload, bytes, size, &self->error);
    self->text = qd_grow(self->text, &self->capacity, before + size, 1);
    memcpy(self->text + before, bytes, size);
    return true;
}

/* Parsers have limits of their own, but a job is stored some levels deeper than it came, and must
 * still be readable then. */
static bool check_nesting(const char *text, int64_t size, qd_error *err) {
    bool quoted = false;
    int64_t depth = 0;
    for (int64_t i = 0; i < size && depth <= QD_MAX_JSON_DEPTH; i++) {
        quoted ^= text[i] == '"';
        if (quoted)
            i += text[i] == '\\';
        else
            depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
    }
    return depth <= QD_MAX_JSON_DEPTH ||
           qd_fail(err, QD_TOO_LARGE,
                   "The body's JSON is nested beyond the limit of %d levels. Flatten it.",
                   QD_MAX_JSON_DEPTH);
}

/* Whatever its content type, since `curl -d` calls JSON a form. */
static bool parse_body(exchange *self) {
    qd_request *request = &self->request;
    if (!qd_checksum_matches(request->checksum))
        return qd_fail(&self->error, QD_INVALID,
                       "The body does not match its Content-Digest. Send it again.");
    if (request->route->is_hub) {
        request->form = qd_format("%.*s", (int)self->received, self->text ? self->text : "");
        return true;
    }
    if (request->upload || (!self->text && !request->route->takes_json))
        return true;
    if (self->text && !check_nesting(self->text, self->received, &self->error))
        return false;
    request->body = qd_json_parse(self->text ? self->text : "", (size_t)self->received,
                                  JSON_REJECT_DUPLICATES, "The body", &self->error);
    if (!request->body) {
        self->error.code = QD_MALFORMED;
        return false;
    }
    const char *field = json_object_iter_key(json_object_iter(request->body));
    return request->route->takes_json || !field ||
           qd_fail(&self->error, QD_INVALID, "Unknown field '%.100s'. This request takes none.",
                   field);
}

/* Before the answer, so that a client that has one finds nothing left over. */
static void drop_upload(qd_request *request) {
    if (request->upload)
        request->upload->release(request->upload);
    request->upload = NULL;
}

/* The URL comes without its query, which is never logged. */
static void conclude(exchange *self, const char *method, const char *url) {
    qd_request *request = &self->request;
    drop_upload(request);
    if (!request->response)
        qd_reply_problem(request, qd_problem_of(&self->error));
    qd_reply_header(request, "X-Request-Id", "%s", self->id);
    qd_add_cors_headers(request);
    if (qd_connection_limit_is_spare(request))
        qd_reply_header(request, "Connection", "close");
    if (request->route && request->route->is_tus)
        qd_tus_add_headers(request);
    double seconds = qd_seconds_now() - self->started;
    qd_metrics_count(request->route, request->status, seconds);
    const char *fault =
        request->status >= MHD_HTTP_INTERNAL_SERVER_ERROR ? self->error.message : NULL;
    qd_log_with(
        json_pack("{si sf ss*}", "status", request->status, "seconds", seconds, "error", fault),
        "%s %s", method, url);
}

static enum MHD_Result answer(exchange *self, const char *method, const char *url) {
    conclude(self, method, url);
    return MHD_queue_response(self->request.connection, self->request.status,
                              self->request.response);
}

static enum MHD_Result print_header(void *out, enum MHD_ValueKind kind, const char *name,
                                    const char *value) {
    (void)kind;
    fprintf(out, "%s: %s\r\n", name, value);
    return MHD_YES;
}

/* Closing a socket with unread data resets it, and a client that reads only after it has sent
 * everything would then see a broken pipe in place of the answer. */
static void linger(int client) {
    char discarded[16 << 10];
    struct pollfd readable = {client, POLLIN};
    for (time_t end = time(NULL) + LINGER_SECONDS; time(NULL) < end;)
        if (poll(&readable, 1, 1000) > 0 && recv(client, discarded, sizeof discarded, 0) <= 0)
            return;
}

/* libmicrohttpd cannot answer in the middle of a body, and the rest might take an hour to arrive.
 * So this writes the answer itself, and has the connection closed. */
static enum MHD_Result interrupt_body(exchange *self, const char *method, const char *url) {
    qd_request *request = &self->request;
    conclude(self, method, url);
    json_auto_t *problem = qd_problem_of(&self->error);
    QD_AUTOFREE char *text = qd_json_text(problem);
    QD_AUTOFREE char *message = NULL;
    size_t size;
    FILE *out = open_memstream(&message, &size);
    fprintf(out, "HTTP/1.1 %u %s\r\n", request->status, qd_json_string(problem, "title"));
    MHD_get_response_headers(request->response, print_header, out);
    fprintf(out, "Connection: close\r\nContent-Length: %zu\r\n\r\n%s", strlen(text), text);
    fclose(out);
    if (request->config->certificate)
        gnutls_record_send(
            MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)
                ->tls_session,
            message, size);
    else
        send(qd_request_socket(request), message, size, MSG_NOSIGNAL);
    /* At once, since closing a TLS connection also stops reading. */
    linger(qd_request_socket(request));
    return MHD_NO;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *version, const char *piece,
                                  size_t *piece_size, void **state) {
    (void)version;
    exchange *self = *state;
    if (!self) {
        const qd_api_config *config = context;
        *state = self = QD_NEW(exchange, 1);
        self->request = (qd_request){config, config->store, connection};
        self->started = qd_seconds_now();
        choose_id(self);
        self->failed = !begin(&self->request, method, url, &self->error);
        /* Answering now spares the client its body but ends the connection, so with no body wait.
         */
        self->body_unread =
            self->failed && (announced_bytes(&self->request) ||
                             qd_request_header(&self->request, "Transfer-Encoding"));
        return self->body_unread ? answer(self, method, url) : MHD_YES;
    }
    if (*piece_size) {
        bool ok = take_piece(self, piece, *piece_size);
        *piece_size = 0;
        return ok ? MHD_YES : interrupt_body(self, method, url);
    }
    if (!self->failed && parse_body(self))
        self->request.route->handle(&self->request, &self->error);
    return answer(self, method, url);
}

static void on_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode reason) {
    (void)context, (void)connection, (void)reason;
    exchange *self = *state;
    if (!self)
        return;
    qd_request *request = &self->request;
    drop_upload(request);
    if (self->body_unread)
        linger(qd_request_socket(request));
    qd_log_context(NULL, NULL);
    qd_checksum_free(request->checksum);
    if (request->response)
        MHD_destroy_response(request->response);
    json_decref(request->body);
    json_decref(request->query);
    free(request->form);
    free(request->revision);
    free(request->path);
    free(request->name);
    free(self->text);
    free(self);
    *state = NULL;
}

/* The router decodes, after it has split the URL. */
static size_t keep_encoded(void *context, struct MHD_Connection *connection, char *text) {
    (void)context, (void)connection;
    return strlen(text);
}

qd_api *qd_api_start(const qd_api_config *config, int listener, qd_error *err) {
    const struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener},
        {MHD_OPTION_CONNECTION_LIMIT, QD_MAX_SOCKETS},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)qd_connection_limit_count},
        {MHD_OPTION_THREAD_STACK_SIZE, STACK_BYTES},
        {MHD_OPTION_CONNECTION_TIMEOUT, QD_IDLE_SECONDS},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed},
        {MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)keep_encoded},
        {config->certificate ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
         (void *)config->certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)config->key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END},
    };
    qd_api *api = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                                       MHD_USE_ITC | (config->certificate ? MHD_USE_TLS : 0),
                                   0, NULL, NULL, on_request, (void *)config, MHD_OPTION_ARRAY,
                                   options, MHD_OPTION_END);
    if (!api && config->certificate)
        qd_error_set(err, QD_INVALID,
                     "Cannot start TLS. --tls-cert and --tls-key must be a matching pair in PEM, "
                     "with no passphrase.");
    else if (!api)
        qd_error_set_errno(err, "Cannot start the HTTP server");
    return api;
}

void qd_api_stop(qd_api *api) {
    if (api)
        MHD_stop_daemon(api);
}
