#include "core/device/turns.h"

#include "core/base/memory.h"
#include "kernels/math/random.h"

enum { MOST_RUNS = 3 };

bool qd_turn_begin(const qd_device *device, qd_turns *turns, uint64_t key) {
    if (!device->count)
        return true;
    key = qd_key(key, (uint64_t)qd_device_in_use(device));
    struct qd_turn_kind *kind = turns->kinds, *end = kind + QD_COUNT(turns->kinds);
    while (kind < end && (!kind->runs || kind->key != key))
        kind++;
    if (kind == end) {
        kind = &turns->kinds[turns->added++ % QD_COUNT(turns->kinds)];
        *kind = (struct qd_turn_kind){.key = key};
    }
    /* With no budget, scratch keeps nothing that could count. */
    uint64_t layout = device->budget.bytes ? qd_arena_layout(&device->scratch) : 0;
    if (kind->runs == MOST_RUNS || (kind->runs && kind->layout == layout)) {
        device->count->seconds += kind->seconds;
        return false;
    }
    kind->layout = layout;
    turns->running = kind;
    turns->start = device->count->seconds;
    return true;
}

bool qd_turn_end(const qd_device *device, qd_turns *turns) {
    if (device->count) {
        turns->running->runs++;
        turns->running->seconds = device->count->seconds - turns->start;
    }
    return false;
}
