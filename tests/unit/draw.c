#include "tests/unit/draw.h"

#include <stdlib.h>

#include "kernels/math/random.h"

static uint64_t next_key(void) {
    static uint64_t draws;
    const char *seed = getenv("QUANTD_SEED");
    return qd_key(seed ? strtoull(seed, NULL, 10) : 0, draws++);
}

int32_t draw_below(int64_t count) {
    return (int32_t)(next_key() % (uint64_t)count);
}

float draw_normal(void) {
    return qd_normal(next_key());
}
