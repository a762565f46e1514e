/* The limit on connections. Only those that have shown a token count towards it. The rest are
 * strangers, which have the room that is left and some to spare. When that runs out, the one that
 * has been there longest is closed, so no number of them can keep a client out. */
#pragma once

#include "api/request.h"

/* libmicrohttpd resets a connection past its own limit, so that also has room for those that are
 * being closed. */
enum { QD_SPARE_CONNECTIONS = 256, QD_MAX_SOCKETS = 2 * QD_MAX_CONNECTIONS + QD_SPARE_CONNECTIONS };

/* For MHD_OPTION_NOTIFY_CONNECTION. */
void qd_connection_limit_count(void *context, struct MHD_Connection *connection, void **state,
                               enum MHD_ConnectionNotificationCode change);
/* For a request that has shown a token. Makes the reply, and is false, if there is no room. */
bool qd_connection_limit_admit(qd_request *request, qd_error *err);
/* Whether the connection should be closed after this answer, to make room. */
bool qd_connection_limit_is_spare(const qd_request *request);
