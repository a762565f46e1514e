/* Planning: finds a request's inputs, and fits its defaults to them. */
#pragma once

#include <jansson.h>

#include "core/plan/catalog.h"

/* Validates a request and returns its plan:
 *
 *   {"request": the request with every default filled in, "type" among them,
 *    "submitted": the request without them,
 *    "inputs": {ROLE: {"kind", "name", ...}}, "warnings": [text],
 *    "fingerprint": a quantize job's; see identity.h,
 *    "urls": {OPTION: {"url", "use"}}, "lane": "import", "device" or "publish"}
 *
 * `urls` may hold secrets, so it must be kept apart from the rest. A `use` is "checkpoint",
 * "corpus", "destination" or "webhook". `lane` is where the job starts. A request that names
 * sources is only checked for form and names: plan it again with their names once they are
 * imported.
 *
 * An input of kind "job" is that job's diagnostics.json. A `quantize` job's artifact is called
 * request.name, which is left absent when the user gave none. Loads no back end, and is quick. */
json_t *qd_job_plan(const json_t *request, const qd_catalog *catalog, qd_error *err);
