/* Packed codes. A row is one little-endian bit stream in 32-bit words: code k takes the bits from
 * k * bits up, and may cross into the next word. Spare bits at the end are 0.
 * At 4 bits, the codes 0, 1, ... 7 make the word 0x76543210. */
#pragma once

#include "kernels/math/scalar.h"

QD_INLINE int64_t qd_packed_words(int64_t count, int bits) {
    return qd_ceil_div(count * bits, 32);
}

/* Word `index` of the stream of `count` codes. */
QD_INLINE uint32_t qd_pack_word(const uint8_t *codes, int64_t count, int bits, int64_t index) {
    uint32_t word = 0;
    for (int64_t k = index * 32 / bits; k < count && k * bits < (index + 1) * 32; k++) {
        int64_t shift = k * bits - index * 32;
        word |= shift < 0 ? (uint32_t)codes[k] >> -shift : (uint32_t)codes[k] << shift;
    }
    return word;
}

QD_INLINE uint32_t qd_unpack_code(const uint32_t *words, int bits, int64_t k) {
    int64_t index = k * bits / 32;
    int shift = (int)(k * bits % 32);
    uint32_t code = words[index] >> shift;
    if (shift + bits > 32)
        code |= words[index + 1] << (32 - shift);
    return code & ((1U << bits) - 1);
}
