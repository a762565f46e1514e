#include "core/text/tokenizer/id_map.h"

#include "core/base/memory.h"
#include "kernels/math/random.h"

struct qd_id_slot {
    int32_t first, second;
    int32_t successor; /* the value plus one, so that a zeroed slot is empty */
};

static struct qd_id_slot *find(const qd_id_map *map, int32_t first, int32_t second) {
    for (size_t at = qd_key((uint64_t)first, (uint64_t)second);; at++) {
        struct qd_id_slot *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->successor || (slot->first == first && slot->second == second))
            return slot;
    }
}

static void enlarge(qd_id_map *map) {
    qd_id_map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 64;
    map->slots = QD_NEW(struct qd_id_slot, map->capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].successor)
            *find(map, old.slots[i].first, old.slots[i].second) = old.slots[i];
    free(old.slots);
}

void qd_id_map_set(qd_id_map *map, int32_t first, int32_t second, int32_t value) {
    if (2 * map->count >= map->capacity)
        enlarge(map);
    struct qd_id_slot *slot = find(map, first, second);
    map->count += !slot->successor;
    *slot = (struct qd_id_slot){first, second, value + 1};
}

int32_t qd_id_map_get(const qd_id_map *map, int32_t first, int32_t second) {
    return map->count ? find(map, first, second)->successor - 1 : -1;
}
