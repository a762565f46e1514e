/* Fetching an artifact into the work folder, checking it, and making it OUT. */
#pragma once

#include "server/client/connection.h"
#include "server/client/workspace.h"

#define QD_DIAGNOSTICS_FILE "quantd-diagnostics.json"

/* Goes on from whatever an earlier run had fetched. Returns the artifact's record. */
json_t *qd_download_artifact(qd_connection *connection, const qd_workspace *workspace,
                             const char *name, const json_t *diagnostics, qd_error *err);
