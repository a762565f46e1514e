/* Results that are kept for other jobs. */
#pragma once

#include "core/model/trace.h"
#include "core/worker/progress.h"

/* The folder that jobs share, or else the worker's own. The caller frees it. */
char *qd_worker_cache_folder(const qd_worker *w);
/* Where a result that depends on just `key` (stolen), this program and this kind of device is kept
 * for other jobs, so that reusing it never changes anything. The caller frees it. NULL on failure.
 */
char *qd_worker_cache_path(qd_worker *w, const char *kind, json_t *key);
/* What the teacher's answers depend on, as a start for such a key. */
json_t *qd_worker_teacher_key(const qd_worker *w);

/* Fills a trace from the cache file `path`, or else by running `model`, and saves it there. */
bool qd_worker_trace(qd_worker *w, qd_trace *trace, const char *path, qd_model *model,
                     qd_part_kind part);
