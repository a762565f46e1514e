/* From the command line to a job's request, refusing all that is wrong on its face. */
#pragma once

#include <jansson.h>

#include "server/process/cli.h"

/* Its checkpoint and corpus are left for the caller to add. A failure is QD_MALFORMED. */
json_t *qd_client_request(const qd_cli_options *options, qd_error *err);
