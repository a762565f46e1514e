/* Tells of a job that would take over a day, and of what shortens it. */
#pragma once

#include <jansson.h>

#include "core/plan/catalog.h"

/* `plan` is that of `request`, with its estimate. Adds to its warnings if the job is that long. */
void qd_warn_of_long_job(json_t *plan, const json_t *request, const qd_catalog *catalog);
