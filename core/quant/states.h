/* The states of all calibration tokens at one depth: fp32, one row per token. They lie on the
 * device or else in a mapped file, from which rows are brought in as they are needed. */
#pragma once

#include "core/device/device.h"

/* Absent where rows.data is NULL. */
typedef struct {
    qd_mat rows;
    bool in_file;
} qd_states;

/* In the arena if they are `kept` on the device. Otherwise their file takes its space at once, and
 * has no name, so that it ends with the process. */
bool qd_states_new(qd_states *states, qd_arena *arena, bool kept, const char *folder, int64_t rows,
                   int64_t width, qd_error *err);
/* Accepts states that are absent, or on the device. */
void qd_states_unmap(const qd_device *device, qd_states states);

/* Rows to work on: the states' own where those are on the device, or else a copy in scratch. After
 * a change, qd_states_write makes it last in both cases. */
qd_mat qd_states_open(qd_device *device, qd_states states, int64_t first, int64_t count);
void qd_states_read(qd_device *device, qd_mat into, qd_states states, int64_t first);
void qd_states_write(qd_device *device, qd_states states, int64_t first, qd_mat from);
