/* Between codes, packed words and values. */
#include "kernels/math/pack.h"
#include "kernels/cpu/cpu.h"

/* With `bits` a constant, 32 codes are exactly `bits` words and every shift is known. */
QD_INLINE void pack_row(uint32_t *words, const uint8_t *codes, int64_t cols, int bits) {
    for (; cols >= 32; cols -= 32, codes += 32, words += bits)
#pragma GCC unroll 8
        for (int index = 0; index < bits; index++)
            words[index] = qd_pack_word(codes, 32, bits, index);
    for (int64_t index = 0; index < qd_packed_words(cols, bits); index++)
        words[index] = qd_pack_word(codes, cols, bits, index);
}

void qd_cpu_pack(qd_mat words, qd_mat codes, int bits) {
    QD_PARALLEL_ROWS(codes)
    for (int64_t i = 0; i < codes.rows; i++) {
        if (bits == 4)
            pack_row(qd_mat_at(words, i, 0), qd_mat_at(codes, i, 0), codes.cols, 4);
        else
            pack_row(qd_mat_at(words, i, 0), qd_mat_at(codes, i, 0), codes.cols, bits);
    }
}

void qd_cpu_unpack_row(uint8_t *restrict codes, qd_packed weight, int64_t row) {
    const uint32_t *words = qd_mat_at(weight.words, row, 0);
    const uint8_t *bytes = (const uint8_t *)words;
    int bits = weight.grid.bits;
    int64_t k = 0;
    if (bits == 4) {
        for (int64_t i = 0; i < weight.cols / 2; i++) {
            codes[2 * i] = bytes[i] & 15;
            codes[2 * i + 1] = bytes[i] >> 4;
        }
        k = weight.cols / 2 * 2;
    }
    /* Eight codes are `bits` whole bytes. */
    for (; k * bits + 64 <= weight.cols * bits; k += 8) {
        uint64_t eight;
        memcpy(&eight, bytes + k / 8 * bits, sizeof eight);
        for (int i = 0; i < 8; i++)
            codes[k + i] = (uint8_t)(eight >> i * bits & ((1U << bits) - 1));
    }
    for (; k < weight.cols; k++)
        codes[k] = (uint8_t)qd_unpack_code(words, bits, k);
}

void qd_cpu_unpack(qd_mat out, qd_packed weight) {
    int64_t size = qd_grid_group(weight.grid, weight.cols);
    QD_PARALLEL_ROWS(out)
    for (int64_t i = 0; i < out.rows; i++) {
        uint8_t *restrict codes = (uint8_t *)qd_cpu_scratch(weight.cols / 4 + 1);
        float *restrict values = qd_row(out, i);
        qd_cpu_unpack_row(codes, weight, i);
        for (int64_t group = 0; group < weight.cols / size; group++) {
            qd_cell cell = qd_cell_at(weight.scales, weight.zeros, weight.grid, i, group);
            for (int64_t j = group * size; j < (group + 1) * size; j++)
                values[j] = qd_cell_value(cell, qd_bits_code(weight.grid.levels, codes[j]));
        }
    }
}

void qd_cpu_nest(qd_quantized cells, qd_grid grid) {
    QD_PARALLEL_ROWS(cells.scales)
    for (int64_t i = 0; i < cells.scales.rows; i++)
        for (int64_t first = 0; first < cells.scales.cols; first += QD_NEST / grid.group)
            qd_cells_nest(grid, qd_row(cells.scales, i) + first,
                          cells.zeros.data ? qd_row(cells.zeros, i) + first : NULL);
}

void qd_cpu_encode(qd_quantized out, qd_mat weight, qd_grid grid) {
    int64_t size = qd_grid_group(grid, weight.cols);
    QD_PARALLEL_ROWS(weight)
    for (int64_t i = 0; i < weight.rows; i++) {
        uint8_t *restrict codes = qd_mat_at(out.codes, i, 0);
        const float *x = qd_row(weight, i);
        for (int64_t group = 0; group < weight.cols / size; group++) {
            qd_cell cell = qd_cell_at(out.scales, out.zeros, grid, i, group);
            for (int64_t j = group * size; j < (group + 1) * size; j++)
                codes[j] = (uint8_t)qd_code_bits(grid.levels, qd_cell_code(cell, grid, x[j]));
        }
    }
}
