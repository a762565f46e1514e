/* The limit on connections. Past its own limit libmicrohttpd resets a connection with no word of
 * why, even the health check's. So it is allowed some spare ones, each of which gets one answer:
 * the health check's, or a refusal. */
#pragma once

#include "api/request.h"

enum { QD_SPARE_CONNECTIONS = 256 };

/* For MHD_OPTION_NOTIFY_CONNECTION. */
void qd_crowd_count(void *context, struct MHD_Connection *connection, void **state,
                    enum MHD_ConnectionNotificationCode change);
bool qd_crowd_is_spare(const qd_request *request);
/* Makes the reply, and is false, if the request's connection may not carry it. */
bool qd_crowd_admit(qd_request *request, const char *url, qd_error *err);
