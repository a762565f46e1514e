/* Lays out a job's folder, as core/worker/run.h describes it. */
#pragma once

#include <jansson.h>

#include "core/store/store.h"

/* Writes the plan, unless an earlier attempt has, links its inputs and the cache, and lists the
 * inputs' files. `folder` is two levels down in the data folder. */
bool qd_job_folder_lay_out(qd_store *store, const char *folder, const json_t *plan, qd_error *err);
