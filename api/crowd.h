/* The limit on connections. At its own limit libmicrohttpd stops accepting, and clients hang with
 * no word of why, the health check among them. So it is allowed some spare connections, each of
 * which gets one answer: the health check's, or a refusal. */
#pragma once

#include "api/request.h"

enum { QD_SPARE_CONNECTIONS = 256 };

/* For MHD_OPTION_NOTIFY_CONNECTION. */
void qd_crowd_count(void *context, struct MHD_Connection *connection, void **state,
                    enum MHD_ConnectionNotificationCode change);
bool qd_crowd_is_spare(const qd_request *request);
/* Makes the reply, and is false, if the request's connection may not carry it. */
bool qd_crowd_admit(qd_request *request, const char *url, qd_error *err);
