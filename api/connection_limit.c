#include "api/connection_limit.h"

#include <pthread.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "core/base/memory.h"

enum { SPARE_IDLE_SECONDS = 2 };

typedef enum { STRANGER, ADMITTED, CLOSING, STANDINGS } standing;

typedef struct visitor {
    TAILQ_ENTRY(visitor) link; /* while it is a stranger */
    standing standing;
    int socket;
} visitor;

/* A process has one server. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, visitor) strangers = TAILQ_HEAD_INITIALIZER(strangers); /* oldest first */
static int counts[STANDINGS];

static void change_standing(visitor *self, standing next) {
    if (self->standing == STRANGER)
        TAILQ_REMOVE(&strangers, self, link);
    counts[self->standing]--;
    counts[self->standing = next]++;
}

static visitor *arrive(struct MHD_Connection *connection) {
    if (counts[STRANGER] + counts[ADMITTED] == QD_MAX_CONNECTIONS + QD_SPARE_CONNECTIONS) {
        visitor *oldest = TAILQ_FIRST(&strangers);
        shutdown(oldest->socket, SHUT_RDWR); /* it stays open until we are told that it closes */
        change_standing(oldest, CLOSING);
    }
    if (counts[ADMITTED] == QD_MAX_CONNECTIONS)
        MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, SPARE_IDLE_SECONDS);
    visitor *self = QD_NEW(visitor, 1);
    self->socket =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    TAILQ_INSERT_TAIL(&strangers, self, link);
    counts[STRANGER]++;
    return self;
}

static void leave(visitor *self) {
    change_standing(self, CLOSING);
    counts[CLOSING]--;
    free(self);
}

void qd_connection_limit_count(void *context, struct MHD_Connection *connection, void **state,
                               enum MHD_ConnectionNotificationCode change) {
    (void)context;
    pthread_mutex_lock(&mutex);
    if (change == MHD_CONNECTION_NOTIFY_STARTED)
        *state = arrive(connection);
    else
        leave(*state);
    pthread_mutex_unlock(&mutex);
}

static visitor *visitor_of(const qd_request *request) {
    return MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
        ->socket_context;
}

bool qd_connection_limit_admit(qd_request *request, qd_error *err) {
    visitor *self = visitor_of(request);
    pthread_mutex_lock(&mutex);
    if (self->standing == STRANGER && counts[ADMITTED] < QD_MAX_CONNECTIONS)
        change_standing(self, ADMITTED);
    bool admitted = self->standing == ADMITTED;
    pthread_mutex_unlock(&mutex);
    if (admitted) {
        MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                                  QD_IDLE_SECONDS);
        return true;
    }
    qd_error_set(err, QD_CONFLICT,
                 "The server has reached its limit of %d connections. Close some, or try again "
                 "later.",
                 QD_MAX_CONNECTIONS);
    qd_reply_problem(request, qd_problem_new(MHD_HTTP_SERVICE_UNAVAILABLE, "busy", err->message));
    qd_reply_header(request, "Retry-After", "1");
    return false;
}

bool qd_connection_limit_is_spare(const qd_request *request) {
    pthread_mutex_lock(&mutex);
    bool spare =
        visitor_of(request)->standing != ADMITTED && counts[ADMITTED] == QD_MAX_CONNECTIONS;
    pthread_mutex_unlock(&mutex);
    return spare;
}
