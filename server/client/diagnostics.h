/* A run's diagnostics, and the part of them that can be shared. */
#pragma once

#include "server/client/connection.h"

/* Those of the `job` that made the artifact, with those of a later `evaluation`, which may be NULL,
 * in place of its own. */
json_t *qd_diagnostics_fetch(qd_connection *connection, const json_t *job, const json_t *evaluation,
                             qd_error *err);
/* The parts that hold only figures, and so no text or tokens of a corpus. */
json_t *qd_diagnostics_figures(const json_t *diagnostics);
