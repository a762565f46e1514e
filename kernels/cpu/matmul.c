/* Large products: exact ones by OpenBLAS, and the others in the best format that the path has. */
#include <omp.h>

#include "kernels/cpu/blas.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/vector.h"

/* NULL where only OpenBLAS serves. */
static const qd_product_format *float_format(void) {
#if defined(QD_WINOGRAD)
    return &qd_int16_format;
#elif defined(__AVX512F__)
    return &qd_float_format;
#else
    return NULL;
#endif
}

static const qd_product_format *code_format(int input_bits, int weight_bits) {
#if defined(QD_WINOGRAD) && defined(__AVX512VNNI__)
    if (input_bits < 8 && weight_bits < 8)
        return &qd_int7_format;
#endif
#ifdef __AVX512F__
    if (__builtin_cpu_supports("avx512vnni"))
        return &qd_byte_format;
#endif
    (void)input_bits;
    return &qd_nibble_formats[weight_bits > 4];
}

/* The side of `parts` nearly equal tiles, kept a multiple of what BLAS kernels unroll by. */
static int64_t tile_side(int64_t length, int64_t parts) {
    return qd_round_up(qd_ceil_div(length, parts), 16);
}

static void multiply_exactly(qd_mat c, qd_mat a, qd_mat b, int flags) {
    bool turn_a = flags & QD_TRANSPOSE_A, turn_b = flags & QD_TRANSPOSE_B;
    int k = (int)(turn_a ? a.rows : a.cols);
    /* Tiles are large, since each packs its operands again, but a product that is worth sharing
     * has at least four. */
    int64_t down = qd_ceil_div(c.rows, 768), across = qd_ceil_div(c.cols, 768);
    while (down * across < 4 && c.rows * c.cols * k / (down * across) > 1 << 19)
        *(c.rows / down > c.cols / across ? &down : &across) *= 2;
    if (flags & QD_UPPER) /* smaller tiles waste less along the diagonal */
        down = across = QD_MAX(down, QD_MIN(qd_ceil_div(c.rows, 128), 12));
    int64_t height = tile_side(c.rows, down), width = tile_side(c.cols, across);
#pragma omp parallel for collapse(2) schedule(dynamic) if (down * across > 1)
    for (int64_t i = 0; i < c.rows; i += height)
        for (int64_t j = 0; j < c.cols; j += width) {
            if (flags & QD_UPPER && j < i)
                continue;
            int m = (int)QD_MIN(height, c.rows - i), n = (int)QD_MIN(width, c.cols - j);
            int lda = (int)a.stride, ldb = (int)b.stride, ldc = (int)c.stride;
            float one = 1, kept = flags & QD_ACCUMULATE ? 1 : 0;
            omp_set_num_threads(1); /* for this task, or OpenBLAS would split a lone tile */
            /* In column-major terms this is c^T = b^T a^T. */
            sgemm_(turn_b ? "T" : "N", turn_a ? "T" : "N", &n, &m, &k, &one,
                   turn_b ? qd_row(b, j) : qd_row(b, 0) + j, &ldb,
                   turn_a ? qd_row(a, 0) + i : qd_row(a, i), &lda, &kept, qd_row(c, i) + j, &ldc, 1,
                   1);
        }
}

void qd_cpu_matmul(qd_mat c, qd_mat a, qd_mat b, int flags) {
    int64_t depth = flags & QD_TRANSPOSE_A ? a.rows : a.cols;
    if (!c.rows || !c.cols)
        return;
    if (flags & QD_APPROXIMATE && float_format() && depth)
        qd_cpu_product(float_format(), c, &(qd_operand){a, flags & QD_TRANSPOSE_A},
                       &(qd_operand){b, !(flags & QD_TRANSPOSE_B),
                                     .prepacked = flags & QD_PREPACKED_B ? b.data : NULL},
                       depth, flags);
    else
        multiply_exactly(c, a, b, flags);
}

void qd_cpu_matmul_integer(qd_mat out, qd_mat codes, const float *scales, int bits,
                           qd_packed weight, bool accumulate) {
    qd_cpu_product(code_format(bits, weight.grid.bits), out,
                   &(qd_operand){codes, .scales = scales, .bits = bits},
                   &(qd_operand){.packed = &weight, .prepacked = weight.prepacked}, codes.cols,
                   accumulate ? QD_ACCUMULATE : 0);
}

int64_t qd_cpu_prepacked_bytes(int64_t rows, int64_t cols, int input_bits, int weight_bits) {
    const qd_product_format *format =
        input_bits ? code_format(input_bits, weight_bits) : float_format();
    return format ? qd_side_bytes(format, &format->right, rows, cols) : 0;
}

void qd_cpu_prepack(void *out, qd_mat weight) {
    qd_cpu_pack_right(out, float_format(), &(qd_operand){weight}, weight.rows, weight.cols);
}

void qd_cpu_prepack_codes(void *out, qd_packed weight, int input_bits) {
    qd_cpu_pack_right(out, code_format(input_bits, weight.grid.bits),
                      &(qd_operand){.packed = &weight}, weight.words.rows, weight.cols);
}
