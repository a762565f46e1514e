/* The server that the client starts when none is named. It dies with the client, and its data
 * stays in the work folder. */
#pragma once

#include <sys/types.h>

#include "server/client/connection.h"

/* Sets *server even on failure, if there is a process to stop. */
qd_connection *qd_own_server_start(const char *folder, const char *device, pid_t *server,
                                   qd_error *err);
/* Accepts 0 and -1. */
void qd_own_server_stop(pid_t server);
