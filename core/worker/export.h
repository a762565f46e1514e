/* Completes a `quantize` job's artifact, and hands it to the daemon. */
#pragma once

#include "core/worker/quantizing.h"

/* Writes all that follows the blocks' shards. A helper waits for the worker to do so. */
bool qd_quantize_export(const qd_quantizing *q);
/* Whether that is done, in this run or an earlier one. */
bool qd_artifact_is_made(const qd_worker *w);
/* Makes a quantize job's finished artifact final, with the verdicts so far, and says so. Does
 * nothing where there is none. */
bool qd_announce_artifact(qd_worker *w, qd_error *err);
