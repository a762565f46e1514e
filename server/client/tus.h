/* Sending one file by tus 1.0. The upload's id is noted in the work folder, so that it outlives a
 * broken link, the server and the client. */
#pragma once

#include "core/base/file.h"
#include "server/client/connection.h"
#include "server/client/workspace.h"

/* `metadata` is an object of strings that says what the file is, its hash included. */
bool qd_tus_send(qd_connection *connection, qd_workspace *workspace, json_t *metadata,
                 qd_mapping file, qd_meter *meter, qd_error *err);
