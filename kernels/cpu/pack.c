/* Between codes, packed words and values. */
#include "kernels/math/pack.h"
#include "kernels/cpu/cpu.h"

static void pack_row(uint32_t *words, const uint8_t *codes, int64_t cols, int bits) {
    /* Eight codes are `bits` whole bytes, and 32 are as many words. */
    for (int64_t first = 0; first < cols / 32 * 32; first += 8) {
        uint64_t eight = 0;
        for (int i = 0; i < 8; i++)
            eight |= (uint64_t)codes[first + i] << i * bits;
        memcpy((uint8_t *)words + first / 8 * bits, &eight, (size_t)bits);
    }
    for (int64_t index = cols / 32 * bits; index < qd_packed_words(cols, bits); index++)
        words[index] = qd_pack_word(codes, cols, bits, index);
}

/* The usual width, as bytes, which vectorizes. */
static void pack_nibbles(uint32_t *words, const uint8_t *codes, int64_t cols) {
    uint8_t *restrict bytes = (uint8_t *)words;
    int64_t whole = cols / 8;
    for (int64_t i = 0; i < 4 * whole; i++)
        bytes[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
    if (cols % 8)
        words[whole] = qd_pack_word(codes, cols, 4, whole);
}

void qd_cpu_pack(qd_mat words, qd_mat codes, int bits) {
    QD_PARALLEL_ROWS(codes)
    for (int64_t i = 0; i < codes.rows; i++) {
        if (bits == 4)
            pack_nibbles(qd_mat_at(words, i, 0), qd_mat_at(codes, i, 0), codes.cols);
        else
            pack_row(qd_mat_at(words, i, 0), qd_mat_at(codes, i, 0), codes.cols, bits);
    }
}

void qd_cpu_unpack_codes(uint8_t *restrict codes, const qd_packed *weight, int64_t row,
                         int64_t first, int64_t count) {
    int bits = weight->grid.bits;
    const uint32_t *words = qd_mat_at(weight->words, row, first / 32 * bits);
    const uint8_t *bytes = (const uint8_t *)words;
    int64_t k = 0;
    if (bits == 4) {
        for (int64_t i = 0; i < count / 2; i++) {
            codes[2 * i] = bytes[i] & 15;
            codes[2 * i + 1] = bytes[i] >> 4;
        }
        k = count / 2 * 2;
    }
    for (; bits == 8 && k < count; k++)
        codes[k] = bytes[k];
    /* Eight codes are `bits` whole bytes. */
    for (; k * bits + 64 <= count * bits; k += 8) {
        uint64_t eight;
        memcpy(&eight, bytes + k / 8 * bits, sizeof eight);
        for (int i = 0; i < 8; i++)
            codes[k + i] = (uint8_t)(eight >> i * bits & ((1U << bits) - 1));
    }
    for (; k < count; k++)
        codes[k] = (uint8_t)qd_unpack_code(words, bits, k);
}

void qd_cpu_unpack(qd_mat out, qd_packed weight) {
    int64_t size = qd_grid_group(weight.grid, weight.cols);
    QD_PARALLEL_ROWS(out)
    for (int64_t i = 0; i < out.rows; i++) {
        uint8_t *restrict codes = (uint8_t *)qd_cpu_scratch(weight.cols / 4 + 1);
        float *restrict values = qd_row(out, i);
        qd_cpu_unpack_codes(codes, &weight, i, 0, weight.cols);
        for (int64_t group = 0; group < weight.cols / size; group++) {
            qd_qparams qparams = qd_qparams_at(weight.scales, weight.zeros, weight.grid, i, group);
            for (int64_t j = group * size; j < (group + 1) * size; j++)
                values[j] = qd_qparams_value(qparams, qd_bits_code(weight.grid.levels, codes[j]));
        }
    }
}

void qd_cpu_encode(qd_quantized out, qd_mat weight, qd_grid grid) {
    int64_t size = qd_grid_group(grid, weight.cols);
    QD_PARALLEL_ROWS(weight)
    for (int64_t i = 0; i < weight.rows; i++) {
        uint8_t *restrict codes = qd_mat_at(out.codes, i, 0);
        const float *x = qd_row(weight, i);
        for (int64_t group = 0; group < weight.cols / size; group++) {
            qd_qparams qparams = qd_qparams_at(out.scales, out.zeros, grid, i, group);
            for (int64_t j = group * size; j < (group + 1) * size; j++)
                codes[j] = (uint8_t)qd_code_bits(grid.levels, qd_qparams_code(qparams, grid, x[j]));
        }
    }
}
