/* Fetching an artifact into the work folder, checking it, and making it OUT. */
#pragma once

#include "server/client/connection.h"
#include "server/client/workspace.h"

#define QD_DIAGNOSTICS_FILE "quantd-diagnostics.json"

/* Goes on from whatever an earlier run had fetched. In an OUT that an earlier run made, it replaces
 * only files that are still as that run wrote them. `record` is the artifact's, and `diagnostics`
 * become QD_DIAGNOSTICS_FILE. */
bool qd_download_artifact(qd_connection *connection, qd_workspace *workspace, const json_t *record,
                          const json_t *diagnostics, qd_error *err);
