/* A request's life under libmicrohttpd, which calls on_request once with the headers, once for each
 * piece of the body, and once at its end. Each connection has a thread, so a handler may block. */
#include "api/api.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "api/routes.h"
#include "core/base/json.h"
#include "core/base/log.h"
#include "core/base/memory.h"

enum { CONNECTION_BYTES = 128 << 10, LINGER_SECONDS = 5 };

typedef struct {
    qd_request request;
    qd_error error;
    bool failed;
    bool body_unread; /* the client may still be sending */
    int64_t received;
    char *text; /* the body, where it is not an upload */
    size_t capacity;
} exchange;

static int socket_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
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

static bool begin(qd_request *request, const char *method, const char *url, qd_error *err) {
    int64_t bytes = announced_bytes(request);
    if (!qd_route_request(request, method, url, err) || !check_size(request, bytes, err))
        return false;
    if (!request->route->upload)
        return true;
    int64_t room = qd_store_free_bytes(request->store);
    if (bytes > room)
        return qd_fail(err, QD_NO_SPACE,
                       "The upload is %lld MiB and the server's disk has %lld MiB free. Free some "
                       "space and try again.",
                       (long long)(bytes >> 20), (long long)(room >> 20));
    return request->route->upload(request, err);
}

static bool take_piece(exchange *self, const char *bytes, size_t size) {
    size_t before = (size_t)self->received;
    self->received += (int64_t)size;
    if (!check_size(&self->request, self->received, &self->error))
        return false;
    if (self->request.upload)
        return qd_upload_add(self->request.upload, bytes, size, &self->error);
    self->text = qd_grow(self->text, &self->capacity, before + size, 1);
    memcpy(self->text + before, bytes, size);
    return true;
}

/* Whatever its content type, since `curl -d` calls JSON a form. */
static bool parse_body(exchange *self) {
    qd_request *request = &self->request;
    if (request->route->is_hub) {
        request->form = qd_format("%.*s", (int)self->received, self->text ? self->text : "");
        return true;
    }
    if (request->upload || (!self->text && !request->route->takes_json))
        return true;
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
    qd_upload_free(request->upload);
    request->upload = NULL;
}

static enum MHD_Result answer(exchange *self, const char *method, const char *url) {
    qd_request *request = &self->request;
    drop_upload(request);
    if (!request->response)
        qd_reply_problem(request, qd_problem_of(&self->error));
    if (request->status >= MHD_HTTP_INTERNAL_SERVER_ERROR)
        qd_log("%s %s: %s", method, url, self->error.message);
    return MHD_queue_response(request->connection, request->status, request->response);
}

/* libmicrohttpd cannot answer in the middle of a body, and the rest might take an hour to arrive.
 * So this writes the answer itself, and has the connection closed. */
static enum MHD_Result interrupt_body(exchange *self) {
    drop_upload(&self->request);
    json_auto_t *problem = qd_problem_of(&self->error);
    QD_AUTOFREE char *text = qd_json_text(problem);
    QD_AUTOFREE char *message = qd_format(
        "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Type: application/problem+json\r\n"
        "Content-Length: %zu\r\n\r\n%s",
        (int)qd_json_integer(problem, "status"), qd_json_string(problem, "title"), strlen(text),
        text);
    send(socket_of(self->request.connection), message, strlen(message), MSG_NOSIGNAL);
    self->body_unread = true;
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
        return ok ? MHD_YES : interrupt_body(self);
    }
    if (!self->failed && parse_body(self))
        self->request.route->handle(&self->request, &self->error);
    return answer(self, method, url);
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

static void on_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode reason) {
    (void)context, (void)reason;
    exchange *self = *state;
    if (!self)
        return;
    qd_request *request = &self->request;
    drop_upload(request);
    if (self->body_unread)
        linger(socket_of(connection));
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
        {MHD_OPTION_CONNECTION_LIMIT, QD_MAX_CONNECTIONS},
        {MHD_OPTION_CONNECTION_TIMEOUT, QD_IDLE_SECONDS},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed},
        {MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)keep_encoded},
        {MHD_OPTION_END},
    };
    qd_api *api = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        on_request, (void *)config, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (!api)
        qd_error_set_errno(err, "Cannot start the HTTP server");
    return api;
}

void qd_api_stop(qd_api *api) {
    if (api)
        MHD_stop_daemon(api);
}
