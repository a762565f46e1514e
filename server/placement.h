/* Which waiting job goes to which of this machine's devices. */
#pragma once

#include <jansson.h>

/* Takes the one with the most "free_bytes" out of `devices`, which must not be empty. */
json_t *qd_take_freest(json_t *devices);

/* `queue` is from qd_jobs_waiting, with each job's "workspace_bytes". `idle` is those of `all` that
 * have no job, from qd_device_probe. Returns {"id": a job's, "devices": [ids]}, or NULL if none can
 * start. A device with a "reason" gets no job.
 *
 * A job gets the idle devices with the most free memory. One that waits for the daemon's other jobs
 * holds up those behind it, so that it is not starved. One that waits for memory, which another
 * program may keep for days, is passed over, and gets "lacks_memory" in `queue`. */
json_t *qd_place(const json_t *queue, const json_t *idle, const json_t *all);
