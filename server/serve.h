/* `quantd serve`: runs the daemon until SIGTERM or SIGINT. */
#pragma once

#include "server/options.h"

bool qd_serve(const qd_options *options, qd_error *err);
