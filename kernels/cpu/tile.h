/* Products of blocks that sit in the cache, on the calling thread. Each side is made ready once,
 * and can then be multiplied many times. With AVX-512 BF16 that rounds it. */
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector.h"

enum {
    QD_TURNED = 1,  /* the side is the transpose of the matrix */
    QD_PRECISE = 2, /* it stays fp32; the two sides of a product agree on this */
};

typedef struct {
    const float *data;
    int64_t rows, cols;
    qd_type type;
    int64_t row_step, col_step; /* where it is left as plain floats */
} qd_tile;

/* The `space` that a tile may need, in floats. */
static inline int64_t qd_tile_floats(int64_t rows, int64_t cols) {
    return qd_pad(rows) * qd_pad(cols);
}

/* The tile may be `m` itself, which must so stay as it is. Where
 * its stride is its width padded to whole vectors, the padding may be read. */
qd_tile qd_tile_left(float *space, qd_mat m, int form);
qd_tile qd_tile_right(float *space, qd_mat m, int form);

/* c = a b, or +=. Its rows are qd_pad(b.cols) long. Their padding is 0 unless b's was read. */
void qd_tile_multiply(float *c, qd_tile a, qd_tile b, bool accumulate);
