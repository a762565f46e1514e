/* A job's diagnostics.json. */
#pragma once

#include "core/worker/worker.h"

/* Adds `parts` to the diagnostics and saves them. Steals `parts`. */
bool qd_worker_publish(qd_worker *w, json_t *parts);
/* The diagnostics' "layers", with one entry per block. Borrowed. */
json_t *qd_worker_layers(qd_worker *w, const qd_arch *arch);
