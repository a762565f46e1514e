/* A hash table from a pair of ids to an id. No id is negative. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Start it zeroed, and free `slots`. */
typedef struct {
    struct qd_id_slot *slots;
    size_t count, capacity;
} qd_id_map;

void qd_id_map_set(qd_id_map *map, int32_t first, int32_t second, int32_t value);
/* -1 where the pair is absent. */
int32_t qd_id_map_get(const qd_id_map *map, int32_t first, int32_t second);
