#include "core/export/gguf/blocks.h"

#include "core/base/memory.h"
#include "core/export/gguf.h"
#include "core/export/gguf/lattices.h"
#include "kernels/math/pack.h"

/* A block taken apart. Group g's scale is units[0] * SCALES[g] and its offset units[1] * MINS[g];
 * a block of one group has only units[0]. */
enum { CODES = 0, SCALES = QD_SUPER_BLOCK, MINS = SCALES + 16, VALUES = MINS + 16 };

typedef struct {
    uint8_t values[VALUES];
    uint16_t units[2]; /* fp16 */
} parts;

/* `bits` bits, from bit `shift` up, of `count` values. The first `lanes` values go into as many
 * bytes from `byte` on, at `bit`. The next go above them, and into new bytes once those are full.
 */
typedef struct {
    int first, count, shift, bits, byte, bit, lanes;
} plane;

struct qd_gguf_layout {
    int units[2];    /* their bytes */
    plane planes[9]; /* none for a lattice */
};

// clang-format off
#define K_SCALES       {SCALES,       4, 0, 6,   4, 0,  4}, \
                       {SCALES + 4,   4, 4, 2,   4, 6,  4}, \
                       {MINS,         4, 0, 6,   8, 0,  4}, \
                       {MINS + 4,     4, 4, 2,   8, 6,  4}, \
                       {SCALES + 4,   4, 0, 4,  12, 0,  4}, \
                       {MINS + 4,     4, 0, 4,  12, 4,  4}

static const struct qd_gguf_layout
    q8_0 = {{0},      {{CODES,       32, 0, 8,   2, 0, 32}}},
    q5_1 = {{0, 2},   {{CODES,       32, 4, 1,   4, 0,  1},
                       {CODES,       32, 0, 4,   8, 0, 16}}},
    q5_0 = {{0},      {{CODES,       32, 4, 1,   2, 0,  1},
                       {CODES,       32, 0, 4,   6, 0, 16}}},
    q4_1 = {{0, 2},   {{CODES,       32, 0, 4,   4, 0, 16}}},
    q4_0 = {{0},      {{CODES,       32, 0, 4,   2, 0, 16}}},
    q6_k = {{208},    {{CODES,      256, 0, 4,   0, 0, 64},
                       {CODES,      256, 4, 2, 128, 0, 32},
                       {SCALES,      16, 0, 8, 192, 0, 16}}},
    q5_k = {{0, 2},   {K_SCALES,
                       {CODES,      256, 4, 1,  16, 0, 32},
                       {CODES,      256, 0, 4,  48, 0, 32}}},
    q4_k = {{0, 2},   {K_SCALES,
                       {CODES,      256, 0, 4,  16, 0, 32}}},
    q3_k = {{108},    {{CODES,      256, 2, 1,   0, 0, 32},
                       {CODES,      256, 0, 2,  32, 0, 32},
                       {SCALES,      16, 0, 4,  96, 0,  8},
                       {SCALES,      16, 4, 2, 104, 0,  4}}},
    q2_k = {{80, 82}, {{SCALES,      16, 0, 4,   0, 0, 16},
                       {MINS,        16, 0, 4,   0, 4, 16},
                       {CODES,      256, 0, 2,  16, 0, 32}}},
    iq4_xs = {{0},    {{SCALES,       8, 4, 2,   2, 0,  1},
                       {SCALES,       8, 0, 4,   4, 0,  1},
                       {CODES,      256, 0, 4,   8, 0, 16}}},
    lattice = {{0}};

static const qd_gguf_type types[] = {
    {"F32",      0,  0,   1,   4},
    {"F16",      1,  1,   1,   2},
    {"BF16",    30, 32,   1,   2},
    {"Q8_0",     8,  7,  32,  34, &q8_0},
    {"Q5_1",     7,  9,  32,  24, &q5_1},
    {"Q5_0",     6,  8,  32,  22, &q5_0},
    {"Q4_1",     3,  3,  32,  20, &q4_1},
    {"Q4_0",     2,  2,  32,  18, &q4_0},
    {"IQ4_NL",  20, 25,  32,  18, &q4_0},
    {"Q6_K",    14, 18, 256, 210, &q6_k},
    {"Q5_K",    13, 16, 256, 176, &q5_k},
    {"Q4_K",    12, 14, 256, 144, &q4_k},
    {"Q3_K",    11, 11, 256, 110, &q3_k},
    {"Q2_K",    10, 10, 256,  84, &q2_k},
    {"IQ4_XS",  23, 30, 256, 136, &iq4_xs},
    {"IQ3_S",   21, 26, 256, 110, &lattice},
    {"IQ3_XXS", 18, 23, 256,  98, &lattice},
    {"IQ2_S",   22, 29, 256,  82, &lattice},
    {"IQ2_XS",  17, 20, 256,  74, &lattice},
    {"IQ2_XXS", 16, 19, 256,  66, &lattice},
};
// clang-format on

#define RETURN_TYPE_WHERE(condition)                                                               \
    for (const qd_gguf_type *t = types; t < types + QD_COUNT(types); t++)                          \
        if (condition)                                                                             \
            return t;                                                                              \
    return NULL

const qd_gguf_type *qd_gguf_type_numbered(uint32_t id) {
    RETURN_TYPE_WHERE(t->id == id);
}

const qd_gguf_type *qd_gguf_type_named(const char *name) {
    RETURN_TYPE_WHERE(strcmp(t->name, name) == 0);
}

double qd_gguf_bits_per_weight(const qd_grid_type *type) {
    const qd_gguf_type *block = qd_gguf_type_named(type->name);
    return 8.0 * block->bytes / block->cols;
}

/* Whole bytes are signed in a file. */
static void copy_bits(uint8_t *restrict to, int to_bit, const uint8_t *restrict from, int from_bit,
                      const plane *p) {
    uint8_t mask = (uint8_t)((1 << p->bits) - 1), flip = p->bits == 8 ? 0x80 : 0;
    for (int i = 0; i < p->lanes; i++)
        to[i] |= (uint8_t)(((from[i] ^ flip) >> from_bit & mask) << to_bit);
}

/* The side that is written starts zeroed. */
static void move_bytes(const qd_gguf_type *type, qd_grid grid, uint8_t *block, parts *b,
                       bool encoding) {
    for (int i = 0; i < (grid.symmetric ? 1 : 2); i++) {
        void *stored = block + type->layout->units[i], *unit = &b->units[i];
        memcpy(encoding ? stored : unit, encoding ? unit : stored, 2);
    }
    if (qd_grid_is_lattice(grid))
        qd_gguf_move_lattice(grid, block, b->values + CODES, b->values + SCALES, encoding);
    for (const plane *p = type->layout->planes; p->count; p++)
        for (int i = 0, byte = p->byte, bit = p->bit; i < p->count; i += p->lanes) {
            if (encoding)
                copy_bits(block + byte, bit, b->values + p->first + i, p->shift, p);
            else
                copy_bits(b->values + p->first + i, p->shift, block + byte, bit, p);
            bit = (bit + p->bits) % 8;
            byte += bit ? 0 : p->lanes;
        }
}

/* With `bits` a constant, 32 codes are `bits` whole words and every shift is known. */
QD_INLINE void move_run(uint32_t *restrict words, uint8_t *restrict codes, int bits,
                        bool encoding) {
    if (encoding) {
#pragma GCC unroll 32
        for (int k = 0; k < 32; k++)
            codes[k] = (uint8_t)qd_unpack_code(words, bits, k);
    } else {
#pragma GCC unroll 8
        for (int index = 0; index < bits; index++)
            words[index] = qd_pack_word(codes, 32, bits, index);
    }
}

/* Between the row's bit stream, from column `first` on, and the block's codes. */
static void move_codes(const qd_gguf_type *type, int bits, qd_gguf_row row, int64_t first, parts *b,
                       bool encoding) {
    for (int k = 0; k < type->cols; k += 32) {
        uint32_t *words = row.words + (first + k) / 32 * bits;
        uint8_t *codes = b->values + k;
        if (bits == 2)
            move_run(words, codes, 2, encoding);
        else if (bits == 3)
            move_run(words, codes, 3, encoding);
        else if (bits == 4)
            move_run(words, codes, 4, encoding);
        else if (bits == 5)
            move_run(words, codes, 5, encoding);
        else if (bits == 6)
            move_run(words, codes, 6, encoding);
        else
            move_run(words, codes, 8, encoding);
    }
}

/* Whether all the values are multiples of `unit`, which it then stores. An offset has been through
 * a quotient and a product, and so may be off in its last bits. */
static bool are_multiples(uint8_t *stored, const float *values, qd_grid grid, float unit) {
    qd_multiples m = qd_multiples_of(grid);
    for (int i = 0; i < QD_SUPER_BLOCK / grid.group; i++) {
        float steps = values[i] == 0 ? 0 : rintf((values[i] / unit - m.least) / m.step);
        float multiple = m.least + steps * m.step;
        if (!(steps >= 0 && multiple <= m.most &&
              fabsf(multiple * unit - values[i]) <= 0x1p-21F * fabsf(values[i])))
            return false;
        stored[i] = (uint8_t)steps;
    }
    return true;
}

/* A row keeps only its scales and zeros, so a unit is found again from the largest of them. */
static uint16_t find_unit(uint8_t *stored, const float *values, qd_grid grid) {
    qd_multiples m = qd_multiples_of(grid);
    float largest = 0;
    for (int i = 0; i < QD_SUPER_BLOCK / grid.group; i++)
        largest = fabsf(values[i]) > fabsf(largest) ? values[i] : largest;
    for (int multiple = (int)QD_MAX(m.most, -m.least); multiple > 0; multiple--) {
        uint16_t unit = qd_f16_narrow(largest / (float)(m.least < 0 ? -multiple : multiple));
        if (are_multiples(stored, values, grid, qd_f16_widen(unit)))
            return unit;
    }
    return 0; /* only for scales that are not finite */
}

static void encode_scales(parts *b, qd_grid grid, qd_gguf_row row, int64_t group) {
    const float *scales = row.scales + group;
    float offsets[16] = {0};
    for (int g = 0; !grid.symmetric && g < (grid.scale_bits ? QD_SUPER_BLOCK / grid.group : 1); g++)
        offsets[g] = scales[g] * row.zeros[group + g];
    b->units[0] =
        grid.scale_bits ? find_unit(b->values + SCALES, scales, grid) : qd_f16_narrow(*scales);
    if (!grid.symmetric) /* Q4_1 and Q5_1 add theirs */
        b->units[1] =
            grid.scale_bits ? find_unit(b->values + MINS, offsets, grid) : qd_f16_narrow(-*offsets);
}

static void decode_scales(qd_gguf_row row, int64_t group, qd_grid grid, const parts *b) {
    float *scales = row.scales + group, unit = qd_f16_widen(b->units[0]);
    qd_multiples m = qd_multiples_of(grid);
    for (int g = 0; g < (grid.scale_bits ? QD_SUPER_BLOCK / grid.group : 1); g++) {
        scales[g] = unit * (grid.scale_bits ? m.least + m.step * (float)b->values[SCALES + g] : 1);
        if (!grid.symmetric)
            row.zeros[group + g] = qd_f16_widen(b->units[1]) *
                                   (grid.scale_bits ? (float)b->values[MINS + g] : -1) / scales[g];
    }
}

void qd_gguf_encode(const qd_gguf_type *type, uint8_t *blocks, qd_gguf_row row) {
    qd_grid grid = qd_grid_type_named(type->name)->grid;
    memset(blocks, 0, qd_gguf_size(type, row.cols));
    for (int64_t first = 0; first < row.cols; first += type->cols, blocks += type->bytes) {
        parts b = {0};
        encode_scales(&b, grid, row, first / row.group);
        move_codes(type, grid.bits, row, first, &b, true);
        move_bytes(type, grid, blocks, &b, true);
    }
}

void qd_gguf_decode(const qd_gguf_type *type, qd_gguf_row row, const uint8_t *blocks) {
    qd_grid grid = qd_grid_type_named(type->name)->grid;
    for (int64_t first = 0; first < row.cols; first += type->cols, blocks += type->bytes) {
        parts b = {0};
        move_bytes(type, grid, (uint8_t *)blocks, &b, false);
        move_codes(type, grid.bits, row, first, &b, false);
        decode_scales(row, first / row.group, grid, &b);
    }
}
