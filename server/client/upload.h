/* Sending local files to the server, which checks each against its hash. */
#pragma once

#include "server/client/connection.h"
#include "server/client/workspace.h"

/* Sends the hashed `files` of a folder, and seals them as the checkpoint `name`. Those that the
 * server already has are passed over, unless they are to be sent `again`. */
bool qd_upload_folder(qd_connection *connection, qd_workspace *workspace, const char *name,
                      const char *folder, const json_t *files, bool again, qd_error *err);
/* `identity` is {sha256, format, field}, of which the last two are optional. */
bool qd_upload_corpus(qd_connection *connection, qd_workspace *workspace, const char *name,
                      const char *path, const json_t *identity, qd_error *err);
