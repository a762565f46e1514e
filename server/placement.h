/* Which waiting job goes to which of this machine's devices. */
#pragma once

#include <jansson.h>

/* `queue` is from qd_jobs_waiting. `idle` is [{id, memory_bytes, free_bytes}], of `device_count`
 * devices in all. Returns {"id": a job's, "devices": [ids]}, or NULL if none can start.
 *
 * A job gets the idle devices with the most free memory. One that waits for the daemon's other jobs
 * holds up those behind it, so that it is not starved. One that waits for memory, which another
 * program may keep for days, is passed over, and gets "lacks_memory" in `queue`. */
json_t *qd_place(const json_t *queue, const json_t *idle, size_t device_count);
