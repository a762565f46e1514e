/* Lets a counting device pass over the turns of a loop that would only repeat an earlier one, and
 * add that one's time instead. On a real device every turn runs.
 *
 * Turns are of one kind if they have the same key and begin with as much memory in use. Scratch
 * keeps its chunks, so a repeat can still make it grow. A kind therefore runs until it leaves
 * scratch as it found it, or three times. */
#pragma once

#include "core/device/device.h"

/* One loop's. Start it zeroed. */
typedef struct {
    struct qd_turn_kind {
        uint64_t key, layout; /* the second is scratch's, before the last run */
        int32_t runs;
        double seconds; /* of the last run */
    } kinds[8], *running;
    uint32_t added;
    double start;
} qd_turns;

/* Whether the turn is to run. If so, end it. `key` stands for all the sizes that it depends on. */
bool qd_turn_begin(const qd_device *device, qd_turns *turns, uint64_t key);
/* Always false. */
bool qd_turn_end(const qd_device *device, qd_turns *turns);

/* Makes a turn of the statement that follows, which must be left through its end. */
#define QD_TURN(device, turns, key)                                                                \
    for (bool runs_ = qd_turn_begin(device, turns, (uint64_t)(key)); runs_;                        \
         runs_ = qd_turn_end(device, turns))

/* A key for sizes that are within about a quarter of each other. */
static inline uint64_t qd_rough_size(int64_t size) {
    return (uint64_t)(3 * log2((double)size + 1));
}

/* A key for steps that change little from one to the next, so that a few stand for all. */
static inline uint64_t qd_stretch_of(int32_t step, int32_t steps) {
    return (uint64_t)step * 4 / (uint64_t)steps;
}
