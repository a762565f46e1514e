/* All that the AVX-512 paths take from oneDNN: one product of packed blocks, on the calling thread.
 *
 * A word is 32 bits of neighbouring values along the depth: a float, two bf16 or four bytes. The
 * left side is dense rows of words. The right side is panels of qd_panel_width columns, each of
 * them [word][column], with room for a multiple of 16 words. */
#pragma once

#include "kernels/cpu/cpu.h"

typedef struct {
    qd_type type; /* QD_F32, QD_BF16, or QD_U8 for unsigned times signed bytes, summed in i32 */
    int32_t rows, cols; /* cols is a multiple of 16 */
    int32_t words;
    int32_t accumulate;
} qd_block_shape;

/* c is dense. */
void qd_onednn_multiply(void *c, const void *left, const void *right, qd_block_shape shape);

static inline int64_t qd_panel_width(int64_t cols) {
    return cols % 64 == 0 ? 64 : cols % 48 == 0 ? 48 : cols % 32 == 0 ? 32 : 16;
}

/* Pack the rows of `m`, or its columns, as so many words each. What `m` lacks is 0. With QD_BF16
 * its floats are rounded, and with any other type its elements are words already. */
void qd_pack_left(void *to, qd_mat m, bool by_columns, qd_type type, int64_t words);
void qd_pack_right(void *to, qd_mat m, bool by_columns, qd_type type, int64_t words, int64_t cols);

/* What floats are multiplied as. */
#ifdef __AVX512BF16__
#define QD_TILE_TYPE QD_BF16
#define QD_TILE_PER_WORD 2
#else
#define QD_TILE_TYPE QD_F32
#define QD_TILE_PER_WORD 1
#endif

static inline int32_t qd_words_of(qd_type type, int64_t depth) {
    return (int32_t)qd_ceil_div(depth * qd_type_size(type), 4);
}
