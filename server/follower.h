/* Passes on to the store what a worker writes in its folder: progress, warnings and the artifact.
 */
#pragma once

#include <sys/types.h>

#include "core/store/queue.h"

typedef struct {
    qd_store *store;
    const json_t *job; /* as it was claimed */
    const char *id;
    off_t events_read; /* bytes of events.jsonl */
    bool published;
} qd_follower;

/* Acts on the whole lines added to events.jsonl. One that a kill cut short is passed over. */
bool qd_follower_read(qd_follower *self, qd_error *err);
/* Does nothing for a job that makes no artifact, or whose artifact is already there. */
bool qd_follower_publish(qd_follower *self, qd_error *err);
