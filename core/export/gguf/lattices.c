#include "core/export/gguf/lattices.h"

#include <assert.h>
#include <stdlib.h>

#include "kernels/math/lattice.h"

/* A block taken apart: its points' places in the lattice, a bit for each negative column in each
 * run of 8, and its groups' multiples. */
enum { POINTS = 0, SIGNS = 64, SCALES = SIGNS + 32, VALUES = SCALES + 16 };

/* `bits` bits, from bit `shift` up, of `count` values. They begin at bit `start` of the block and
 * are `step` bits apart, and each four begin `stride` bits after the last four. */
typedef struct {
    int first, count, shift, bits, start, step, stride;
} field;

// clang-format off
static const field fields[][5] = {
    /* IQ3_S */   {{POINTS, 64, 0, 8,  16,  8,  32}, {POINTS, 64, 8, 1, 528,  1,   4},
                   {SIGNS,  32, 0, 8, 592,  8,  32}, {SCALES,  8, 0, 4, 848,  4,  16}},
    /* IQ3_XXS */ {{POINTS, 64, 0, 8,  16,  8,  32},
                   {SIGNS,  32, 0, 7, 528,  7,  32}, {SCALES,  8, 0, 4, 556, 32, 128}},
    /* IQ2_S */   {{POINTS, 32, 0, 8,  16,  8,  32}, {POINTS, 32, 8, 2, 528,  2,   8},
                   {SIGNS,  32, 0, 8, 272,  8,  32}, {SCALES, 16, 0, 4, 592,  4,  16}},
    /* IQ2_XS */  {{POINTS, 32, 0, 9,  16, 16,  64},
                   {SIGNS,  32, 0, 7,  25, 16,  64}, {SCALES, 16, 0, 4, 528,  4,  16}},
    /* IQ2_XXS */ {{POINTS, 32, 0, 8,  16,  8,  64},
                   {SIGNS,  32, 0, 7,  48,  7,  64}, {SCALES,  8, 0, 4,  76, 64, 256}},
};
// clang-format on

static void move_fields(qd_levels levels, uint8_t *block, uint16_t *values, bool encoding) {
    for (const field *f = fields[levels - QD_IQ3_S]; f->count; f++)
        for (int i = 0; i < f->count; i++) {
            int at = f->start + i / 4 * f->stride + i % 4 * f->step, mask = (1 << f->bits) - 1;
            uint8_t *low = block + at / 8, *high = block + (at + f->bits - 1) / 8;
            uint16_t *value = &values[f->first + i];
            if (encoding) {
                int bits = (*value >> f->shift & mask) << at % 8;
                *low |= (uint8_t)bits;
                *high |= (uint8_t)(bits >> 8);
            } else {
                *value |= (uint16_t)(((*low | *high << 8) >> at % 8 & mask) << f->shift);
            }
        }
}

static int by_value(const void *left, const void *right) {
    return *(const uint16_t *)left - *(const uint16_t *)right;
}

/* `base` and `width` are constants, for speed. */
QD_INLINE void encode_points(uint16_t *values, const uint8_t *codes, qd_levels levels, int base,
                             int width) {
    qd_lattice lattice = qd_lattice_of(levels);
    int sign = qd_lattice_sign(levels);
    for (int first = 0; first < QD_SUPER_BLOCK; first += width) {
        uint16_t point = 0;
        for (int j = first + width - 1; j >= first; j--) {
            point = (uint16_t)(point * base + (codes[j] & (sign - 1)));
            values[SIGNS + j / 8] |= (uint16_t)((codes[j] >= sign) << j % 8);
        }
        const uint16_t *found =
            bsearch(&point, lattice.points, (size_t)lattice.count, sizeof point, by_value);
        assert(found);
        values[POINTS + first / width] = (uint16_t)(found - lattice.points);
    }
}

QD_INLINE void decode_points(uint8_t *codes, const uint16_t *values, qd_levels levels, int base,
                             int width) {
    qd_lattice lattice = qd_lattice_of(levels);
    for (int first = 0; first < QD_SUPER_BLOCK; first += width) {
        int point = lattice.points[values[POINTS + first / width]],
            signs = values[SIGNS + first / 8];
        if (lattice.even_signs) /* the eighth is not stored */
            signs |= __builtin_parity((unsigned)signs) << 7;
        for (int j = first; j < first + width; j++, point /= base)
            codes[j] = (uint8_t)(point % base + (signs >> j % 8 & 1) * qd_lattice_sign(levels));
    }
}

void qd_gguf_move_lattice(qd_grid grid, uint8_t *block, uint8_t *codes, uint8_t *multiples,
                          bool encoding) {
    uint16_t values[VALUES] = {0};
    int groups = QD_SUPER_BLOCK / grid.group;
    bool wide = grid.levels >= QD_IQ2_S;
    if (encoding) {
        for (int g = 0; g < groups; g++)
            values[SCALES + g] = multiples[g];
        wide ? encode_points(values, codes, grid.levels, 3, 8)
             : encode_points(values, codes, grid.levels, 8, 4);
    }
    move_fields(grid.levels, block, values, encoding);
    if (encoding)
        return;
    for (int g = 0; g < groups; g++)
        multiples[g] = (uint8_t)values[SCALES + g];
    wide ? decode_points(codes, values, grid.levels, 3, 8)
         : decode_points(codes, values, grid.levels, 8, 4);
}
