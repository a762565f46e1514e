/* Finding what the server would refuse, before a model is sent or fetched. */
#pragma once

#include "server/client/inputs.h"

/* For a model that is a source: a dry run, once the corpora are on the server. */
bool qd_preflight_source(const qd_inputs *inputs, qd_error *err);
/* For a local model that has been hashed: whether the artifact's name is free. */
bool qd_preflight_name(const qd_inputs *inputs, qd_error *err);

/* The next two make the server's own checks on the user's files, so they hold only for a server of
 * this version. */

/* What submitting the job would refuse, for a local model. Every input but the local folders must
 * be on the server. It reads headers and text, and no weights. */
bool qd_preflight_request(qd_inputs *inputs, qd_error *err);
/* What storing a local folder would refuse. It reads all the weights. */
bool qd_preflight_folder(const qd_inputs *inputs, qd_input_role role, qd_error *err);
