#include "api/crowd.h"

#include <string.h>

enum { SPARE_IDLE_SECONDS = 2 };

/* A process has one server, whose listening thread alone opens and closes connections. The state
 * of a connection that is counted here is this address, and a spare one's is NULL. */
static int admitted;

void qd_crowd_count(void *context, struct MHD_Connection *connection, void **state,
                    enum MHD_ConnectionNotificationCode change) {
    (void)context;
    if (change == MHD_CONNECTION_NOTIFY_CLOSED) {
        admitted -= *state != NULL;
    } else if (admitted < QD_MAX_CONNECTIONS) {
        admitted++;
        *state = &admitted;
    } else {
        MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, SPARE_IDLE_SECONDS);
    }
}

bool qd_crowd_is_spare(const qd_request *request) {
    return !MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
                ->socket_context;
}

bool qd_crowd_admit(qd_request *request, const char *url, qd_error *err) {
    if (!qd_crowd_is_spare(request) || strcmp(url, "/healthz") == 0)
        return true;
    qd_error_set(err, QD_CONFLICT,
                 "The server has reached its limit of %d connections. Close some, or try again "
                 "later.",
                 QD_MAX_CONNECTIONS);
    qd_reply_problem(request, qd_problem_new(MHD_HTTP_SERVICE_UNAVAILABLE, "busy", err->message));
    qd_reply_header(request, "Retry-After", "1");
    return false;
}
