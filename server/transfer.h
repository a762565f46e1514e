/* The parts of a job that move files: importing what it names by URL, and publishing its artifact.
 * The daemon does them itself, since workers never hold a secret. */
#pragma once

#include "api/api.h"
#include "core/store/queue.h"
#include "server/process/cli.h"
#include "server/remote/remote.h"

/* The operator's settings for transfers, without `stored_files`. */
qd_remote qd_transfer_settings(const qd_cli_options *options);

/* The check_url of api.h. */
bool qd_transfer_check(const qd_api_config *config, const json_t *entry, qd_error *err);

/* Does a claimed job's next such part, and returns what follows, with its detail in *detail.
 * Sets *moved_at to qd_seconds_now() whenever it has got somewhere. */
qd_job_event qd_transfer_run(const qd_api_config *config, const json_t *job,
                             _Atomic double *moved_at, json_t **detail);
