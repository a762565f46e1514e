/* Runs a job from its folder. The daemon and a worker share that folder, and nothing else:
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
 *                     and "gates" if the job has any. It is then written only after the evaluation
 *   diagnostics.json  worker: one member per part; replaced as parts are added
 *   work/             worker: its own
 *   terms.json        worker: the settings and inputs that all this was made from (provenance.h)
 *   lock              worker: held while it runs
 *   result.json       worker, last: {"result": {...}} or {"error": {code, detail}}. This file is
 *                     the truth, not the exit status. An error has the result beside it where that
 *                     holds gates' verdicts. "device_bytes" is the most that its tensors took
 *
 * A worker started again on the same folder skips what is already written. */
#pragma once

#include <stdbool.h>

/* Runs the job in `folder` and writes its result.json. False if the job failed. `device` may be a
 * list, and the call then returns in each of the processes of team.h. */
bool qd_job_run(const char *folder, const char *device);
