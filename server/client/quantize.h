/* `quantd quantize`: from a model's folder to an artifact's, through the public API alone. */
#pragma once

#include "server/process/cli.h"

/* Fails with QD_MALFORMED for a wrong command, and with QD_GATE_MISSED after making OUT. OUT is
 * also made where the job fails after making its artifact. */
bool qd_client_quantize(const qd_cli_options *options, qd_error *err);
