/* Large products, cut into tasks. A format says how the two sides are packed and multiplied.
 *
 * A line is a row of the left side or a column of the right. A piece is a few lines, over one slab
 * of their depth. A sum adds up its slabs in order, so nothing else about the cutting changes it.
 */
#pragma once

#include "kernels/cpu/cpu.h"

typedef struct {
    qd_mat m;            /* floats, or a token's codes in each row */
    bool by_columns;     /* its lines are the columns of m */
    const float *scales; /* of the codes, which have so many bits */
    int bits;
    const qd_packed *packed; /* in place of m */
    const void *prepacked;   /* in place of either: from qd_cpu_pack_right */
} qd_operand;

typedef struct {
    int64_t line, count;
    int64_t first, depth;
} qd_piece;

typedef struct {
    int64_t lines;                   /* in a whole piece */
    int64_t (*bytes)(int64_t depth); /* of a piece: a multiple of 64 */
    void (*pack)(void *to, const qd_operand *operand, qd_piece piece);
} qd_side;

typedef struct {
    qd_side left, right;
    int64_t slab;
    int64_t panels; /* pieces of the right side that fit the second-level cache together */
    /* c, of at most a piece's lines each way, = left right, or +=. */
    void (*multiply)(const qd_mat *c, const void *left, const void *right, int64_t depth,
                     bool accumulate);
} qd_product_format;

extern const qd_product_format qd_float_format, qd_byte_format; /* format_onednn.c */
extern const qd_product_format qd_int16_format, qd_int7_format; /* format_winograd.c */
extern const qd_product_format qd_nibble_formats[2]; /* for weights of up to 4 bits, and of more */

/* Of `flags`, it reads QD_ACCUMULATE and QD_UPPER. The depth is not 0. */
void qd_cpu_product(const qd_product_format *format, qd_mat c, const qd_operand *left,
                    const qd_operand *right, int64_t depth, int flags);

int64_t qd_side_bytes(const qd_product_format *format, const qd_side *side, int64_t lines,
                      int64_t depth);
void qd_cpu_pack_right(void *out, const qd_product_format *format, const qd_operand *right,
                       int64_t lines, int64_t depth);

static inline qd_mat qd_operand_piece(const qd_operand *operand, qd_piece p) {
    return operand->by_columns ? qd_mat_block(operand->m, p.first, p.line, p.depth, p.count)
                               : qd_mat_block(operand->m, p.line, p.first, p.count, p.depth);
}

/* to = from, or +=. `count` is usually `whole`, a constant for which the loop unrolls. */
QD_INLINE void qd_put_row(float *restrict to, const float *from, int64_t count, int64_t whole,
                          bool accumulate) {
    // NOLINTBEGIN(clang-analyzer-core.*): it cannot tell that callers have filled `from`
    if (count == whole)
        for (int64_t j = 0; j < whole; j++)
            to[j] = accumulate ? to[j] + from[j] : from[j];
    else
        for (int64_t j = 0; j < count; j++)
            to[j] = accumulate ? to[j] + from[j] : from[j];
    // NOLINTEND(clang-analyzer-core.*)
}
