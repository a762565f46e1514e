/* Everything that the daemon knows of quantization: checking a checkpoint, planning a job and
 * running it.
 *
 * The daemon and a worker share one job folder, and nothing else:
 *
 *   job.json          daemon: the plan from qd_job_plan, with what qd_job_estimate adds
 *   inputs/ROLE       daemon: for each of the plan's inputs, a file or a folder of files
 *   inputs.json       daemon, optional: {ROLE: [{path, bytes, sha256}]}, which the worker verifies
 *   cache             daemon, optional: a link to a folder that jobs share, safe to empty
 *   events.jsonl      worker: appends one object per line, by "type":
 *                       "progress" {stage, done, total, seconds_left, diagnostics_revision}
 *                       "warning"  {message}; a resumed job repeats its warnings
 *                       "artifact" {}: artifact/ and artifact.json are final, and can be published
 *   artifact/         worker: the files that users download, which it goes on reading
 *   artifact.json     worker: the manifest, with "files": [{path, bytes, sha256}] for all of them,
 * and "gates" if the job has any. It is then written only after the evaluation diagnostics.json
 * worker: one member per part; replaced as parts are added work/             worker: its own
 *   terms.json        worker: the settings and inputs that all this was made under; see terms.h
 *   lock              worker: held while it runs
 *   result.json       worker, last: {"result": {...}} or {"error": {code, detail}}. This file is
 *                     the truth, not the exit status. An error has the result beside it where that
 *                     holds gates' verdicts
 *
 * A worker started again on the same folder skips what is already written. */
#pragma once

#include <jansson.h>

#include "core/base/error.h"

/* Checks a whole Hugging Face folder: config, shards, every tensor's shape and values, and the
 * tokenizer. Returns {"family", "parameters", "dtype", "layers", "context"}, with any
 * "warnings", and with no family where that is in doubt. An adapter alone is described by
 * qd_adapter_describe. It can take seconds and hundreds of megabytes. */
json_t *qd_job_check_checkpoint(const char *folder, qd_error *err);

/* How planning looks up what a request names. Both return a new reference. */
typedef struct {
    /* `kind` is "checkpoint", "artifact", "model" (either of those), "corpus" or "job". Returns the
     * record that the API shows for it, or fails with QD_NOT_FOUND. Planning reads "kind" and
     * "sha256"; a corpus's "format" and "rows"; an artifact's manifest; a job's "state". */
    json_t *(*find)(void *context, const char *kind, const char *name, qd_error *err);
    /* The JSON file `path` of a checkpoint or an artifact, or of a job's folder. */
    json_t *(*read)(void *context, const char *kind, const char *name, const char *path,
                    qd_error *err);
    void *context;
} qd_catalog;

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

/* Whether a plan, with what qd_job_estimate adds, can run within its memory_limit on a device with
 * so much memory. The error names what to change. A plan without an estimate passes. */
bool qd_job_fits(const json_t *plan, int64_t device_bytes, qd_error *err);

/* Reads the inputs of the job in `folder` as its worker will, and fails where that would. Loads no
 * back end. */
bool qd_job_check(const char *folder, qd_error *err);

/* Refuses the record of an artifact that has not met all its gates, unless the request allows it.
 */
bool qd_gates_allow_publishing(const json_t *artifact, const json_t *request, qd_error *err);

/* The JSON Schema of requests, for OpenAPI. */
json_t *qd_job_schema(void);
/* {"methods": [...], "schemes": [...], "families": [...], "formats": [...]} */
json_t *qd_job_capabilities(void);

/* The next five load back ends, so the daemon runs them in another process. `device` is "cpu" or
 * "cuda:N". */

/* [{"id": "cpu" or "cuda:N", "name", "memory_bytes"}], with a "reason" in each that cannot be used.
 * GPUs that CUDA cannot even count are one such entry, "cuda". No device is opened. */
json_t *qd_job_devices(void);
/* {"free_bytes"}: what other programs leave of a device's memory just now. `fault` is called if the
 * device does not open, and must not return. */
json_t *qd_job_free_memory(const char *id, void (*fault)(bool out_of_memory, const char *message),
                           qd_error *err);
/* Checks the job in `folder`, and returns {"estimate", "costs", "expected", "warnings"}: what users
 * are shown, what its worker tells the time left by, the counts that its result will have, and what
 * its inputs give cause to say. The device is opened only if the cache lacks its rates. */
json_t *qd_job_estimate(const char *folder, const char *device, qd_error *err);
/* Runs the job in `folder` and writes its result.json. False if the job failed. `device` may be a
 * list, and the call then returns in each of the processes of team.h. */
bool qd_job_run(const char *folder, const char *device);
/* Checks every operation and a whole training step against the CPU, printing a line for each. */
bool qd_job_selftest(const char *device);
