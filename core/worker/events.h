/* What a worker tells the daemon as it goes, in events.jsonl. */
#pragma once

#include "core/worker/worker.h"

void qd_worker_emit(qd_worker *w, json_t *event); /* steals it */
void qd_worker_warn(qd_worker *w, const char *format, ...) QD_PRINTF(2, 3);
/* Each sentence of an array. */
void qd_worker_warn_all(qd_worker *w, const json_t *warnings);
