/* `quantd serve`: runs the daemon until SIGTERM or SIGINT. */
#pragma once

#include "server/process/cli.h"

bool qd_serve(const qd_cli_options *options, qd_error *err);
