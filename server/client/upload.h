/* Getting local inputs onto the server. Their names come from their content, so nothing is sent
 * twice and no name clashes. Each function returns that name, as a JSON string. */
#pragma once

#include "server/client/connection.h"
#include "server/client/workspace.h"

/* `files` is the folder's inventory. */
json_t *qd_upload_model(qd_connection *connection, qd_workspace *workspace, const char *folder,
                        json_t *files, qd_error *err);
/* `format` and `field` may be NULL. */
json_t *qd_upload_corpus(qd_connection *connection, qd_workspace *workspace, const char *path,
                         const char *format, const char *field, qd_error *err);
