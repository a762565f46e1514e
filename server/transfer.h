/* The parts of a job that move files: importing what it names by URL, and publishing its artifact.
 * The daemon does them itself, since workers never hold a secret. */
#pragma once

#include "api/api.h"
#include "core/store/queue.h"
#include "server/remote/remote.h"

/* Does a claimed job's next such part, and returns what follows, with its detail in *detail. */
qd_job_event qd_transfer_run(const qd_api_config *config, const json_t *job, json_t **detail);

/* The qd_url_use of an entry of a plan's "urls". */
qd_url_use qd_url_use_of(const json_t *entry);
