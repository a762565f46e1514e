/* Counter-based random numbers. A draw depends on its key alone, never on earlier draws, so
 * batching, threads and resuming cannot change it. */
#pragma once

#include "kernels/math/scalar.h"

/* Derives the key of item `index` within `key`, by SplitMix64's finalizer. */
QD_INLINE uint64_t qd_key(uint64_t key, uint64_t index) {
    uint64_t z = (key ^ key >> 29) * 0xD1342543DE82EF95ULL + (index + 1) * 0x9E3779B97F4A7C15ULL;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ z >> 27) * 0x94D049BB133111EBULL;
    return z ^ z >> 31;
}

/* Strictly between 0 and 1. */
QD_INLINE float qd_uniform(uint64_t key) {
    return ((float)(key >> 41) + 0.5F) * 0x1p-23F;
}

QD_INLINE float qd_normal(uint64_t key) {
    return sqrtf(-2.0F * logf(qd_uniform(key))) * cosf(6.28318531F * qd_uniform(qd_key(key, 0)));
}

/* The argmax of logits plus this noise is a draw from their softmax. */
QD_INLINE float qd_gumbel(uint64_t key) {
    return -logf(-logf(qd_uniform(key)));
}

/* Fills `order` with a random permutation of 0 .. count - 1. */
QD_INLINE void qd_permute(int32_t *order, int32_t count, uint64_t key) {
    for (int32_t i = 0; i < count; i++) {
        int32_t j = (int32_t)(qd_key(key, (uint64_t)i) % (uint64_t)(i + 1));
        order[i] = j == i ? i : order[j];
        order[j] = i;
    }
}
